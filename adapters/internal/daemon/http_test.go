package daemon

import (
	"context"
	"net"
	"path/filepath"
	"testing"
)

func TestSocketThatMayBeInUseIsKept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	other, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if serveSocket(ctx, path, nil) == nil {
		t.Error("another program's socket was replaced")
	}
}
