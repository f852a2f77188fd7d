# Read and scan a stranger's code: no network, no root, no setup
packs: [security]
apt: [ripgrep]
network:
  allow: []
  locked: true
