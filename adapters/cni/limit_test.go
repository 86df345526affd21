package cni_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestIPAMAnswerHasALimit(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.fakeIPAM(t, allocation)
	const script = "#!/bin/sh\n[ $CNI_COMMAND = DEL ] || head -c 2000000 /dev/zero\n"
	if err := os.WriteFile(filepath.Join(n.net.Path, "fake"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	n.net.Fails(t, "ADD", 999, "IPAM plugin fake", "1 MiB")
}

func TestAMDFileHasALimit(t *testing.T) {
	n, _ := newAMDNode(t)
	write(t, amdFile, read(t, amdFile)+strings.Repeat(" ", 1<<20))
	n.net.Fails(t, "DEL", 5, amdFile, "1 MiB")
}
