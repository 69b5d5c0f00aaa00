# Sourced by the other scripts. `environment DIR PIP-ARGUMENTS...` makes a virtual environment, or brings it up to
# date, and puts it first on PATH.

environment() {
  local directory=$PWD/$1 wanted
  shift
  # Only the modules that get imported are compiled, each once. Compiling all of them would take minutes.
  unset PYTHONDONTWRITEBYTECODE
  wanted=$({ echo "$PWD $*"; cat pyproject.toml requirements/*.txt; } | cksum)
  if [ "$(cat "$directory/installed" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing into $directory. The first time, this takes a few minutes."
    "${PYTHON:-python3}" -m venv "$directory"
    "$directory/bin/python" -m pip install --quiet --no-compile "$@"
    echo "$wanted" >"$directory/installed"
  fi
  export PATH=$directory/bin:$PATH
}

# `programs NAME...` installs the Debian packages of those that are missing.
programs() {
  local missing=() as_root=() name
  for name in "$@"; do command -v "$name" >/dev/null || missing+=("$name"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Please install: ${missing[*]}" >&2
    return 1
  fi
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# All that the tests need. apt and pip work side by side.
test_environment() {
  programs chromium ffmpeg git &
  local apt=$!
  environment .venv -r requirements/test.txt -e ".[whatif]"
  wait $apt
}

# `node_tools DIR PACKAGE@VERSION...` installs these npm packages, and puts their programs first on PATH.
node_tools() {
  local directory=$PWD/$1
  shift
  if [ "$(cat "$directory/installed" 2>/dev/null)" != "$*" ]; then
    mkdir -p "$directory"
    npm install --silent --prefix "$directory" --no-save --no-package-lock --no-audit --no-fund --ignore-scripts "$@"
    echo "$*" >"$directory/installed"
  fi
  export PATH=$directory/node_modules/.bin:$PATH
}
