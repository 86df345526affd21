package version_test

import (
	"runtime/debug"
	"testing"

	"github.com/niclend/niclend/adapters/internal/version"
)

func TestBuildInfo(t *testing.T) {
	const ours = "github.com/niclend/niclend"
	other := debug.Module{Path: "example.com/driver", Version: "v9.0.0"}
	for name, c := range map[string]struct {
		info     debug.BuildInfo
		version  string
		contains bool
	}{
		"release":   {debug.BuildInfo{Main: debug.Module{Path: ours, Version: "v1.2.3"}}, "v1.2.3", true},
		"checkout":  {debug.BuildInfo{Main: debug.Module{Path: ours, Version: "(devel)"}}, "devel", true},
		"embedded":  {debug.BuildInfo{Main: other, Deps: []*debug.Module{{Path: ours, Version: "v0.4.0"}}}, "v0.4.0", true},
		"unrelated": {debug.BuildInfo{Main: other}, "devel", false},
	} {
		if got, has := version.Of(&c.info), version.Contains(&c.info); got != c.version || has != c.contains {
			t.Errorf("%s: got %q, %v; want %q, %v", name, got, has, c.version, c.contains)
		}
	}
}
