package labenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// firstRelease is the commit that upgrades are tested from.
const firstRelease = "65d608edd83ede0d59f8bd79637a53bc7319a7dc"

// ReleasedCNI builds the first release's niclend-cni from the checkout's history, and returns its path.
func ReleasedCNI(ctx context.Context) (string, error) {
	repo, err := RepoDir()
	if err != nil {
		return "", err
	}
	dir, err := Cached(ctx, "released", []string{firstRelease}, func(dir string) error {
		if err := Need("git", "tar"); err != nil {
			return err
		}
		source := filepath.Join(dir, "source")
		if err := os.Mkdir(source, 0o755); err != nil {
			return err
		}
		defer os.RemoveAll(source)
		archive := filepath.Join(source, "release.tar")
		if err := Run(ctx, repo, "git", "archive", "--output", archive, firstRelease); err != nil {
			return fmt.Errorf("the upgrade tests need commit %.7s from the git history; in a shallow clone, run \"git fetch --unshallow\": %w", firstRelease, err)
		}
		if err := Run(ctx, source, "tar", "-xf", archive); err != nil {
			return err
		}
		return Run(ctx, source, "go", "build", "-buildvcs=false", "-o", dir+"/", "./adapters/cmd/niclend-cni")
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, "niclend-cni"), nil
}
