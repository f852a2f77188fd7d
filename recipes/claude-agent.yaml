# Claude Code, with no root and only Claude, GitHub and packages
packs: [claude, node, python]
secrets: [ANTHROPIC_API_KEY]
network:
  allow: [claude, github, npm, pypi]
  locked: true
