# shellcheck shell=bash
# Source this to put llama.cpp's programs and a Python with gguf-py on the PATH. They are installed
# once, under $GGUF_PEERS. Needs python3, and micromamba, mamba or conda.

GGUF_PEERS=${GGUF_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/gguf-toolkit/peers}

install_peers() {
  local requirements conda
  requirements=$(dirname "${BASH_SOURCE[0]}")/requirements.txt
  mkdir -p "$GGUF_PEERS"
  if ! cmp -s "$requirements" "$GGUF_PEERS/requirements.txt"; then
    python3 -m venv --clear "$GGUF_PEERS/python" || return
    "$GGUF_PEERS/python/bin/pip" install --quiet -r "$requirements" || return
    cp "$requirements" "$GGUF_PEERS/requirements.txt"
  fi
  if [ ! -e "$GGUF_PEERS/llama.done" ]; then
    if ! conda=$(type -P micromamba || type -P mamba || type -P conda); then
      echo "llama.cpp comes from conda-forge: install micromamba first" >&2
      return 1
    fi
    rm -rf "$GGUF_PEERS/llama"
    "$conda" create --quiet --yes --prefix "$GGUF_PEERS/llama" -c conda-forge 'llama.cpp=*=cpu*' ||
      return
    touch "$GGUF_PEERS/llama.done"
  fi
}

install_peers && export PATH="$GGUF_PEERS/python/bin:$PATH:$GGUF_PEERS/llama/bin"
