# shellcheck shell=bash
# Source this to put llama.cpp's programs, Ollama and a Python with gguf-py on the PATH. They are
# installed once, under $GGUF_PEERS. Needs python3, and micromamba, mamba or conda.

GGUF_PEERS=${GGUF_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/gguf-toolkit/peers}

# Usage: install_from_conda_forge FOLDER PACKAGE
install_from_conda_forge() {
  local prefix=$GGUF_PEERS/$1 conda
  [ ! -e "$prefix.done" ] || return 0
  if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
    echo "${2%%=*} comes from conda-forge: install micromamba first" >&2
    return 1
  fi
  rm -rf "$prefix"
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$2" || return
  touch "$prefix.done"
}

install_peers() {
  local requirements
  requirements=$(dirname "${BASH_SOURCE[0]}")/requirements.txt
  mkdir -p "$GGUF_PEERS"
  if ! cmp -s "$requirements" "$GGUF_PEERS/requirements.txt"; then
    python3 -m venv --clear "$GGUF_PEERS/python" || return
    "$GGUF_PEERS/python/bin/pip" install --quiet -r "$requirements" || return
    cp "$requirements" "$GGUF_PEERS/requirements.txt"
  fi
  install_from_conda_forge llama 'llama.cpp=*=cpu*' || return
  # Ollama has a folder of its own, because it brings its own build of llama.cpp's libraries.
  install_from_conda_forge ollama 'ollama=0.24.0=cpu*'
}

# This Ollama comes before one that the machine may have, since the tests expect its version.
install_peers &&
  export PATH="$GGUF_PEERS/python/bin:$GGUF_PEERS/ollama/bin:$PATH:$GGUF_PEERS/llama/bin"
