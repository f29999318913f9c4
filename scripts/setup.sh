# Sourced by the other scripts. Each need_* function installs its program, unless it is there already.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

TOOLS="$PWD/.tools"
export PATH="$TOOLS/uv/bin:$PATH:$TOOLS/valkey/bin"

have() { command -v "$1" >/dev/null; }

say() { echo "==> $*" >&2; }

fail() {
    say "$*"
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        fail "There is no sudo here. Run this as root, then try again: $*"
    fi
}

# Debian 12 has Valkey only in its backports, which we take from the mirror that is in use.
add_backports_for() {
    local mirror
    if ! grep -qx VERSION_CODENAME=bookworm /etc/os-release || apt-cache show "$1" >/dev/null 2>&1; then
        return
    fi
    # shellcheck disable=SC2016  # apt expands this, not the shell
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
    say "Adding bookworm-backports to apt's sources"
    echo "deb $mirror bookworm-backports main" | as_root tee /etc/apt/sources.list.d/bookworm-backports.list
    as_root apt-get update -qq
}

# Takes the package's name in Debian and Ubuntu, then in Fedora.
install_from_distribution() {
    if have apt-get; then
        as_root apt-get update -qq
        add_backports_for "$1"
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$1"
    elif have dnf; then
        as_root dnf install --assumeyes --quiet "$2"
    else
        fail "Found no Homebrew, apt or dnf. Install $1 with your package manager, then try again."
    fi
}

# Outside the checkout, where pyenv does not insist on the version in .python-version.
system_pip() { (cd / && PIP_ROOT_USER_ACTION=ignore python3 -m pip "$@"); }

need_uv() {
    # A version manager's stand-in can be on PATH with no uv behind it.
    uv --version >/dev/null 2>&1 && return
    say "Installing uv"
    if have brew; then
        brew install uv
    else
        system_pip --version >/dev/null 2>&1 || install_from_distribution python3-pip python3-pip
        system_pip install --quiet --upgrade --target "$TOOLS/uv" uv
    fi
    hash -r
}

need_valkey() {
    local conda
    have valkey-server && return
    say "Installing Valkey"
    conda=$(type -P micromamba mamba conda | sed -n 1p) || true
    if have brew; then
        brew install valkey
    elif [ -n "$conda" ] && [ "$(uname -m)" = x86_64 ]; then # conda-forge has no Arm build
        "$conda" create --yes --quiet --prefix "$TOOLS/valkey" --override-channels -c conda-forge valkey-server
    else
        install_from_distribution valkey-server valkey
    fi
}

need_postgresql() {
    # Homebrew and Debian both keep the server's programs off PATH. The tests know Debian's place.
    if have brew; then
        PATH="$PATH:$(brew --prefix)/opt/postgresql@18/bin"
    fi
    if have pg_ctl || compgen -G '/usr/lib/postgresql/*/bin/pg_ctl' >/dev/null; then
        return
    fi
    say "Installing PostgreSQL"
    if have brew; then
        brew install postgresql@18
    else
        install_from_distribution postgresql postgresql-server
    fi
}

# Debian puts both in /usr/sbin, which the tests know.
need_pgbouncer() {
    PATH="$PATH:/usr/sbin" have pgbouncer && return
    say "Installing PgBouncer"
    if have brew; then
        brew install pgbouncer
    else
        install_from_distribution pgbouncer pgbouncer
    fi
}

need_mariadb() {
    PATH="$PATH:/usr/sbin" have mariadbd && return
    say "Installing MariaDB"
    if have brew; then
        brew install mariadb
    else
        install_from_distribution mariadb-server-core mariadb-server
    fi
}
