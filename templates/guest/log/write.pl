# usage: LOG PIECE_BYTES PROGRAM...
# Runs the program with its output masked into pieces, LOG.OFFSET, of which the last two are kept. It exits as the
# program does, once that output is stored. The writer stays for as long as a daemon holds the pipe.
use strict;
use warnings;
use feature 'signatures';

my ($log, $piece_bytes, @program) = @ARGV;
my $BELL = '/run/bothy/user/secrets.bell';
my $F_SETPIPE_SZ = 1031;
my $has_lock = -e '/proc/self/fd/9';
my ($piece, @starts);
my ($offset, $loss) = (0, q{});

sub begin_piece :prototype() () {
  unlink "$log." . shift @starts if @starts > 1;
  open my $next, '>>:raw', "$log.$offset" or return 0;
  $piece = $next;
  return push @starts, $offset;
}

# What cannot be written is dropped, since the program must go on.
sub store :prototype($) ($text) {
  # A later run has the log now, or the job was pruned.
  return if $piece && !(stat $piece)[3];
  $text = $loss . $text;
  while (length $text) {
    my $has_room = ($piece && $offset - $starts[-1] < $piece_bytes) || begin_piece();
    my $count = $has_room && syswrite $piece, $text, $starts[-1] + $piece_bytes - $offset;
    return $loss = "\n[bothy: output was dropped here: $!]\n" if !$count;
    $offset += $count;
    substr $text, 0, $count, q{};
  }
  return $loss = q{};
}

# secrets.sh opens and closes it, which wakes every writer: a secret may be gone again before the program prints it.
sub open_bell :prototype() () {
  POSIX::mkfifo($BELL, oct 600);
  sysopen my $bell, $BELL, POSIX::O_RDONLY() | POSIX::O_NONBLOCK() or return;
  return -p $bell ? $bell : undef;
}

# Returns the descriptors that can be read.
sub await_any :prototype($@) ($seconds, @handles) {
  my $bits = q{};
  vec($bits, fileno $_, 1) = 1 for @handles;
  return if select($bits, undef, undef, $seconds) < 1;
  return map { $_ => 1 } grep { vec $bits, fileno $_, 1 } @handles;
}

# `$running` ends with the program, and closing `$storing` answers that.
sub keep :prototype($$$) ($input, $running, $storing) {
  local @SIG{qw(HUP INT TERM XFSZ)} = ('IGNORE') x 4;
  require POSIX;
  # It must neither end with the program's session nor hold the program's lock.
  POSIX::setsid();
  POSIX::close(9) if $has_lock;
  chdir q{/};
  fcntl $input, POSIX::F_SETFL(), POSIX::O_NONBLOCK();
  my ($bell, $count) = (scalar open_bell(), 1);
  while (!defined $count || $count) {
    my %ready = await_any($count ? 0.2 : undef, grep { defined } $input, $running, $bell);
    $bell = open_bell() if $bell && $ready{$bell};
    my $has_ended = $running && $ready{$running};
    # One read empties the pipe.
    $count = sysread $input, my ($bytes), 1 << 20;
    learn_secrets();
    store(masked($bytes // q{}, $has_ended ? 'ended' : %ready ? 'flowing' : 'paused'));
    if ($has_ended) {
      close $storing;
      undef $running;
    }
    # Lets small writes gather.
    await_any(0.01) if $count && $count < 4096;
  }
  return store(masked(q{}, 'ended'));
}

local $0 = 'bothy-log';
# Unlike ignoring it, this does not pass to the program.
local $SIG{TERM} = sub { };
open STDIN, '<', '/dev/null' or die "cannot open /dev/null: $!\n";
learn_secrets();
begin_piece();
pipe my $input, my $output or die "cannot make a pipe: $!\n";
pipe my $ended, my $running or die "cannot make a pipe: $!\n";
pipe my $stored, my $storing or die "cannot make a pipe: $!\n";
fcntl $output, $F_SETPIPE_SZ, 1 << 18;
if (!(fork // die "cannot fork: $!\n")) {
  close $_ for $output, $running, $stored;
  keep($input, $ended, $storing);
  exit;
}
close $_ for $input, $ended, $storing;
open STDOUT, '>&', $output or die "cannot redirect: $!\n";
open STDERR, '>&', $output or die "cannot redirect: $!\n";
my $status = system { $program[0] } @program;
close $running;
readline $stored;
exit($status < 0 ? 127 : $status & 127 ? 128 + ($status & 127) : $status >> 8);
