package cli

import (
	"fmt"
	"os"
	"strings"
)

// platformDir is where a platform's runtime looks for CNI plugins, in place of /opt/cni/bin.
type platformDir struct{ platform, path string }

func platformDirs() []platformDir {
	return []platformDir{{"k3s", "/var/lib/rancher/k3s/data/cni"}, {"OpenShift", "/var/lib/cni/bin"}, {"GKE", "/home/kubernetes/bin"}}
}

func platformDirsText() string {
	var lines []string
	for _, d := range platformDirs() {
		lines = append(lines, fmt.Sprintf("  %-10s %s", d.platform, d.path))
	}
	return strings.Join(lines, "\n")
}

// warnOfPlatformDirs points out a directory that the runtime is more likely to use than dir.
// Only the runtime's configuration could tell for sure.
func (a *app) warnOfPlatformDirs(dir string) {
	for _, d := range platformDirs() {
		if entries, _ := os.ReadDir(d.path); len(entries) > 0 {
			a.warnf("this node has %s, where %s keeps its CNI plugins; if the runtime does not look in %s, use --cni-bin-dir=%[1]s", d.path, d.platform, dir)
		}
	}
}
