# Sourced by the other scripts: moves into a temporary copy of the working tree.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/tree"
git ls-files -z --cached --others --exclude-standard |
    tar -c --null --ignore-failed-read -T - | tar -x -C "$scratch/tree"
repository=$PWD
cd "$scratch/tree"
