#!/bin/sh
# Writes the public core packages, and all of this module that they import, as a module of
# the same name that requires only what those import. Run it from the module's root.
set -eu
dest=$1
if [ -z "$dest" ] || [ -n "$(ls -A -- "$dest" 2>/dev/null)" ]; then
	echo 'name a new or empty directory, as in: make core-module DEST=../niclend-core' >&2
	exit 2
fi
list() { GOOS=linux go list -deps -f "{{if .Module}}$1{{end}}" ./nic ./ipstate ./netnsmove ./lendtest; }

module=$(go list -m)
packages=$(list '{{if .Module.Main}}{{.ImportPath}}{{end}}')
required=$(list '{{if not .Module.Main}}	{{.Module.Path}} {{.Module.Version}}{{end}}')
for package in $packages; do
	dir=${package#"$module"/}
	mkdir -p -- "$dest/$dir"
	for file in "$dir"/*.go; do
		case $file in *_test.go) ;; *) cp -- "$file" "$dest/$dir/" ;; esac
	done
done
cp -- LICENSE go.sum "$dest/"
printf 'module %s\n\ngo %s\n\nrequire (\n%s\n)\n' "$module" "$(go list -m -f '{{.GoVersion}}')" "$(echo "$required" | sort -u)" >"$dest/go.mod"
