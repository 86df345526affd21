package clustertest

import (
	"os"
	"testing"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
)

// lab is the cluster that all tests share.
var lab *cluster.Cluster

func TestMain(m *testing.M) {
	os.Exit(cluster.Main(func(c *cluster.Cluster) int {
		lab = c
		return m.Run()
	}))
}
