#!/bin/sh
# Makes a Python environment that holds the requirements, unless it holds them already.
# Usage: make_venv.sh FOLDER REQUIREMENTS
set -eu
folder=$1
requirements=$2

if cmp -s "$requirements" "$folder/installed.txt" && "$folder/bin/python" -c '' 2>/dev/null; then
  exit
fi

"$(dirname "$0")/install.sh" python
echo "Installing $requirements into $folder" >&2
python3 -m venv --clear "$folder"
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
# Last, so that an interrupted installation is made again.
cp "$requirements" "$folder/installed.txt"
