package jobenv_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/niclend/niclend/adapters/internal/jobenv"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestLibraries(t *testing.T) {
	rail := func(number int64, link, rdma, port string) jobenv.NIC {
		n := jobenv.NIC{Terms: jobenv.Terms{Libraries: true, Rail: jobenv.Rail{Number: &number}}, Interface: link}
		if rdma != "" {
			n.RDMA, n.Device = &netnsmove.RDMA{Name: rdma}, nic.Device{Port: port, RDMA: &nic.RDMA{Name: rdma}}
		}
		return n
	}
	storage := rail(0, "net9", "mlx5_9", "")
	storage.Libraries = false
	got := jobenv.Libraries([]jobenv.NIC{
		rail(10, "net1", "mlx5_1", ""), rail(2, "net2", "mlx4_0", "p1"), storage,
		rail(3, "net3", "", ""), rail(4, "", "efa_0", ""), rail(10, "child", "mlx5_1", ""),
	})
	if diff := cmp.Diff(map[string]string{
		"NCCL_IB_HCA":        "=mlx4_0:2,efa_0:1,mlx5_1:1",
		"NCCL_SOCKET_IFNAME": "=net2,net3,net1,child",
		"UCX_NET_DEVICES":    "mlx4_0:2,net3,efa_0:1,mlx5_1:1",
	}, got); diff != "" {
		t.Error(diff)
	}
	if got := jobenv.Libraries([]jobenv.NIC{rail(0, "", "", ""), storage}); len(got) > 0 {
		t.Errorf("with nothing to name: %v", got)
	}
}
