#!/usr/bin/env bash
# Installs Chromium for the reports' tests, where that needs no password. Without it they are skipped.
set -euo pipefail
for name in chromium chromium-browser google-chrome; do
  command -v "$name" >/dev/null && exit 0
done
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium >/dev/null
else
  echo "warning: Chromium is not installed, so the reports will not be tested" >&2
fi
