# shellcheck shell=bash
# Source this to put the oldest Rust that Cargo.toml allows on the PATH, with what it needs to build
# for other systems. It is installed once, from conda-forge, in the user's cache. Needs micromamba.

use_oldest_rust() {
  local version prefix packages
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' "$(dirname "${BASH_SOURCE[0]}")/../Cargo.toml")
  prefix=${XDG_CACHE_HOME:-$HOME/.cache}/gguf-toolkit/cross-rust-$version
  if [ ! -e "$prefix.done" ]; then
    rm -rf "$prefix"
    packages=(rust rust-src rust-std-aarch64-unknown-linux-gnu rust-std-x86_64-apple-darwin)
    micromamba create --quiet --yes --prefix "$prefix" -c conda-forge "${packages[@]/%/=$version}" actionlint ||
      return
    touch "$prefix.done"
  fi
  export PATH="$prefix/bin:$PATH"
  # This build of Rust would look for conda's own C compiler.
  export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

use_oldest_rust
