description: Ruby with Bundler, ready for native gems
needs: [build]
apt: [libffi-dev, libssl-dev, libyaml-dev, ruby, ruby-bundler, ruby-dev, zlib1g-dev]
preset: gem
