description: git, curl and shell tools; part of every image
apt:
  - bash-completion
  - ca-certificates
  - cloud-guest-utils
  - curl
  - e2fsprogs
  - git
  - git-lfs
  - iproute2
  - jq
  - less
  - locales
  - nano
  - nftables
  - openssh-client
  - procps
  - rsync
  - sudo
  - tmux
  - tzdata
  - unzip
  - xz-utils
  - zstd
preset: apt
