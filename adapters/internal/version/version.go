// Package version says which build of niclend is running.
package version

import "runtime/debug"

// override is set by the linker:
//
//	-ldflags "-X github.com/niclend/niclend/adapters/internal/version.override=v1.2.3"
var override string

const module = "github.com/niclend/niclend"

// String returns the version given to the linker, else the one that the go
// command recorded, else "devel".
func String() string {
	if override != "" {
		return override
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	return Of(info)
}

// Of returns the version of niclend in a program, also where it is a dependency.
// It cannot see a version given to the linker.
func Of(info *debug.BuildInfo) string {
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module && m.Version != "" && m.Version != "(devel)" {
			return m.Version
		}
	}
	return "devel"
}

// Contains reports whether a program was built from niclend, or with it.
func Contains(info *debug.BuildInfo) bool {
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if m.Path == module {
			return true
		}
	}
	return false
}
