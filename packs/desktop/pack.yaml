description: a small X desktop with Chromium
apt:
  - chromium
  - chromium-driver
  - fonts-dejavu-core
  - fonts-droid-fallback
  - fonts-liberation
  - fonts-noto-color-emoji
  - libnss3-tools
  - openbox
  - scrot
  - socat
  - tigervnc-standalone-server
  - xdotool
  - xterm
