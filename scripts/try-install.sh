#!/bin/sh
# Installs the wheel outside the checkout with no lock, and does a new user's first jobs with it.
# The argument is uv's resolution: highest or lowest-direct.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
uv build --quiet --wheel --out-dir "$folder"
uv pip compile --quiet --extra local --resolution "$1" pyproject.toml --output-file "$folder/versions.txt"
uv venv --quiet --python .venv/bin/python "$folder/env"
cd "$folder"
uv pip install --quiet --python env --constraint versions.txt "$(echo ./*.whl)[local]"

# Shows a command's output, which must hold the pattern.
expect() {
    pattern=$1
    shift
    timeout 600 env/bin/stretto "$@" >output
    cat output
    grep -q "$pattern" output
}

mkdir notes
echo "The lighthouse is painted green." >notes/lighthouse.txt
echo "The ferry leaves from Dover." >notes/ferry.txt
expect green demo notes/lighthouse.txt "What colour is the lighthouse painted?"
expect 2 memory sync notes ./notes --local
expect Dover memory search notes "Where does the boat start?" --limit 1 --local

# Stretto must resolve beside other frameworks.
echo "$(echo ./*.whl)[local]" agent-framework-openai | tr ' ' '\n' | uv pip compile --quiet --python env - >/dev/null
