package cluster

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
	"github.com/niclend/niclend/internal/testutil/labs/vm"
)

// filesEnv tells the test binary in the guest where the machine has installed the node's files.
const filesEnv = "NICLEND_LAB_FILES"

// MainInGuest is like [Main], but the one node is the guest of package vm, and has its PCI NICs.
// It also has the image "rdma-tools", with busybox, ibv_rc_pingpong, ibv_devinfo and ucx_perftest.
func MainInGuest(run func(*Cluster) int) int {
	return serve(run, func() error {
		if files := os.Getenv(filesEnv); files != "" {
			return runNodes(context.Background(), files, 1)
		}
		return withFiles(launchGuest)
	})
}

func launchGuest(ctx context.Context, files string) error {
	image, err := labenv.CachedScript(ctx, "rdma-image", "cluster/scripts/image.sh",
		[]string{"rdma-tools", "ucx=1.22", "rdma-core=65"}, "internal/labenv/apt.sh")
	if err != nil {
		return err
	}
	if err := link(filepath.Join(files, "images"), image, "*.tar"); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	env := append(inheritedEnv(), filesEnv+"="+files, labenv.EmulatedEnv+"=1", "PATH="+os.Getenv("PATH"))
	return vm.RunAsNode(env, slices.Concat([]string{self}, os.Args[1:]))
}

func isEmulated() bool { return os.Getenv(labenv.EmulatedEnv) != "" }
