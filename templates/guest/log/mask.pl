# Masks secrets in a stream. It goes before write.pl and read.pl, and all three use perl-base alone.
use strict;
use warnings;
use feature 'signatures';

my $SHORTEST_VALUE = 4;
# A part is more often an everyday word, such as the `false` in a .env.
my $SHORTEST_PART = 6;
my %ESCAPES = ("\a" => 'a', "\b" => 'b', "\e" => 'E', "\f" => 'f', "\n" => 'n', "\r" => 'r', "\t" => 't',
  "\x0b" => 'v', q{\\} => q{\\}, q{'} => q{'}, q{"} => q{"});
my $SPECIAL = qr/[\s'"\\|&;()<>!{}*\[?\]^\$`]|^[#~]|[=:]~/;

# Nothing leaves these, so what was revoked stays masked.
my (%known, %forms);
# The end of the stream, which may be a secret's beginning; a 1 for each byte to mask; how much of it is out already.
my ($held, $marks, $shown, $is_masking) = (q{}, q{}, 0, 0);

sub escaped :prototype($$) ($text, $which) {
  return $text =~ s{($which)}{'\\' . ($ESCAPES{$1} // sprintf '%03o', ord $1)}ger;
}

sub single_quoted :prototype($) ($text) {
  return $text =~ s/'/'\\''/gr;
}

# As it is, and as `set -x`, `export -p`, `printf %q` and JSON spell it.
sub spellings :prototype($) ($text) {
  my @words = $text =~ /\S+/g;
  my $traced = join q{ }, map { /$SPECIAL/ ? q{'} . single_quoted($_) . q{'} : $_ } @words;
  return (
    $text, "@words", single_quoted($text), $traced =~ s/^'|'\z//gr,
    (map { escaped($text, $_) } qr/[\\'\0-\x1f\x7f]/, qr/[\\']|[^ -~]/),
    escaped($text, qr/[\\"\b\f\n\r\t]/) =~ s/([\0-\x1f])/sprintf '\\u%04x', ord $1/ger,
    (map { $text =~ s/($_)/\\$1/gr } qr/[^\x01\x80-\xbf]/, qr/[\\"\$`]/, qr/$SPECIAL|,/),
  );
}

# Its lines, and what they assign as in a .env, YAML or JSON.
sub parts :prototype($) ($value) {
  my @lines = $value =~ /(\S(?:[^\r\n]*\S)?)/g;
  my @assigned = map { /^(?:export\s+)?[^\s=]+?\s*(?:=|:\s)\s*(.+)/ } @lines;
  push @assigned, $value =~ /":\s*("(?:[^"\\]+|\\.)*)/g;
  my @quoted = map { /^"((?:[^"\\]+|\\.)*)|^'([^']*)/ ? $1 // $2 : () } @assigned;
  return @lines, (map { s/\s+#.*//r } grep { !/^["']/ } @assigned), @quoted,
    (map { s/\\n/\n/gr =~ s/\\(.)/$1/gr } @quoted), (map { split /\\n/ } @quoted), map { /^([^"']+)["']\z/ } @lines;
}

sub learn_secrets :prototype() () {
  for my $kind (qw(vars files git)) {
    opendir my $folder, "/run/bothy/user/secrets/$kind" or next;
    for my $path (grep { -f } map { "/run/bothy/user/secrets/$kind/$_" } readdir $folder) {
      open my $file, '<:raw', $path or next;
      sysread $file, my $value, 1 << 17 or next;
      close $file;
      next if $known{$value}++;
      $value =~ s/.*^password=//ms if $kind eq 'git';
      ($value) = $value =~ /(\S(?:.*\S)?)/s or next;
      next if length $value < $SHORTEST_VALUE;
      # Neither gives anything away.
      next if $value =~ /^bothy_placeholder_[0-9a-f]{32}\z/ || $value eq '/run/bothy/user/agent.sock';
      # Each form costs a search of all output, and a binary file has neither lines nor quoting.
      my @texts = $value =~ /\0/ ? () : ($value, grep { length >= $SHORTEST_PART } parts($value));
      $forms{$_} = 1 for $value, map { spellings($_) } @texts;
    }
  }
  return;
}

# Marks the secrets in what is held, and returns where an unfinished one may begin.
sub mark :prototype() () {
  my $unfinished = my $end = length $held;
  for my $form (keys %forms) {
    my ($size, $at) = (length $form, 0);
    while (($at = index $held, $form, $at) >= 0) {
      substr $marks, $at, $size, '1' x $size;
      $at += $size;
    }
    $at = $end - $size;
    while (($at = index $held, substr($form, 0, 1), $at + 1) >= 0 && $at < $unfinished) {
      $unfinished = $at if substr($held, $at) eq substr $form, 0, $end - $at;
    }
  }
  return $unfinished;
}

# What can be shown after these bytes. A secret's possible beginning waits, unless the stream has `ended`, or has
# `paused` after two bytes of it at most. The rest of that secret is masked even then.
sub masked :prototype($$) ($bytes, $stream) {
  $held .= $bytes;
  $marks .= '0' x length $bytes;
  my $end = my $unfinished = mark();
  $end = length $held if $stream eq 'ended' || ($stream eq 'paused' && length($held) - $unfinished <= 2);
  my $text = q{};
  while ($shown < $end) {
    my $is_secret = substr $marks, $shown, 1;
    my $next = index $marks, 1 - $is_secret, $shown;
    $next = $end if $next < 0 || $next > $end;
    $text .= !$is_secret ? substr $held, $shown, $next - $shown : $is_masking ? q{} : '***';
    ($shown, $is_masking) = ($next, $is_secret);
  }
  ($held, $marks, $shown) = (substr($held, $unfinished), substr($marks, $unfinished), $shown - $unfinished);
  return $text;
}
