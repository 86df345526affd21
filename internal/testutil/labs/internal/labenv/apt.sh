# shellcheck shell=bash
# Sourced by install scripts that unpack Debian packages below $dest.
# apt runs on a private state, so nothing is installed on the machine.
state=$dest/apt
trap 'rm -r "$state"' EXIT
mkdir -p "$state"/{lists/partial,empty}
: >"$state/status" # with nothing installed, apt fetches every dependency

# add_source SUITE LIKE: take SUITE from the mirror that the machine uses for LIKE.
add_source() {
	local uri
	uri=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' | awk -v s="$2" '$1 == s {u = $2} END {print u}')
	[ -n "$uri" ] || { echo "apt has no source for Debian $2" >&2; exit 1; }
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $uri $1 main" >>"$state/sources.list"
}
add_source bookworm bookworm
add_source bookworm-backports bookworm
add_source bookworm-security bookworm-security

private=(-o "Dir::Etc::sourcelist=$state/sources.list" -o "Dir::Etc::sourceparts=$state/empty"
	-o "Dir::State::lists=$state/lists" -o "Dir::State::status=$state/status"
	-o "Dir::State::extended_states=$state/extended_states" -o "Dir::Cache=$state"
	-o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none
	-o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
apt-get "${private[@]}" -qq update

extract() {
	mkdir -p "$dest/$1"
	for deb in "$state/$1"/*.deb; do dpkg-deb -x "$deb" "$dest/$1"; done
}
# with_dependencies NAME APT-ARGS... and alone NAME PACKAGES... unpack packages into $dest/NAME.
with_dependencies() {
	mkdir -p "$state/$1/partial"
	apt-get "${private[@]}" -o "Dir::Cache::archives=$state/$1" -qq -y -d --no-install-recommends install "${@:2}" >/dev/null
	extract "$1"
}
alone() {
	mkdir -p "$state/$1"
	(cd "$state/$1" && apt-get "${private[@]}" -qq download "${@:2}")
	extract "$1"
}
depends() { apt-cache "${private[@]}" depends "$1" | awk -v p="$2" '$1 ~ /Depends:/ && $2 ~ p {print $2}'; }
