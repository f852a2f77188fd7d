# usage: LOG all | LOG last BYTES | LOG follow [LOCK]
# Prints what write.pl keeps. It follows until nobody holds the lock, or nobody reads.
use strict;
use warnings;
use feature 'signatures';

my ($log, $extent, $limit) = @ARGV;
my ($folder, $name) = $log =~ m{(.*)/(.*)}s;
my ($current, $position) = (undef, 0);

# Those after the current one, oldest first. LOG itself, without an offset, was written with no mask.
sub later_pieces :prototype() () {
  opendir my $listing, $folder or return;
  my @pieces;
  for my $entry (readdir $listing) {
    my ($start) = $entry =~ /^\Q$name\E(?:[.](\d+))?\z/ or next;
    next if $current && ($start // 0) <= $current->{start};
    open my $file, '<:raw', "$folder/$entry" or next;
    push @pieces, { file => $file, start => $start // 0, is_raw => !defined $start };
  }
  @pieces = sort { $a->{start} <=> $b->{start} } @pieces;
  return @pieces;
}

sub show :prototype($) ($piece) {
  if ($piece->{start} > $position) {
    printf "%s[bothy: %d bytes of output were dropped here]\n", $position ? "\n" : q{}, $piece->{start} - $position;
    $position = $piece->{start};
  }
  sysseek $piece->{file}, $position - $piece->{start}, 0;
  while (my $count = sysread $piece->{file}, my $bytes, 1 << 18) {
    $position += $count;
    learn_secrets() if $piece->{is_raw};
    print $piece->{is_raw} ? masked($bytes, 'paused') : $bytes or exit 1;
  }
  return;
}

sub has_ended :prototype() () {
  return 0 if !defined $limit;
  open my $lock, '<', $limit or return 1;
  my $shared_without_waiting = 1 | 4;
  my $is_free = flock $lock, $shared_without_waiting;
  close $lock;
  return $is_free;
}

# A pipe that has lost its reader counts as readable.
sub is_read_after_a_pause :prototype() () {
  my $bits = q{};
  vec($bits, fileno STDOUT, 1) = -p STDOUT ? 1 : 0;
  return select($bits, undef, undef, 0.1) < 1;
}

binmode STDOUT;
local $| = 1;
while (1) {
  my $is_last_round = $extent ne 'follow' || has_ended();
  my $is_deleted = $current && !(stat $current->{file})[3];
  # Listed first: a piece is whole once it has a successor.
  my @pieces = later_pieces();
  if ($extent eq 'last' && @pieces) {
    my $end = $pieces[-1]{start} + (stat $pieces[-1]{file})[7];
    $position = $end - $limit if $end > $limit;
  }
  show($_) for $current // (), @pieces;
  $current = $pieces[-1] // $current;
  # A new run has begun the log again.
  ($current, $position) = (undef, 0) if $is_deleted && !@pieces;
  last if $is_last_round || !(@pieces || is_read_after_a_pause());
}
print masked(q{}, 'ended');
