// Package rdmatest runs RDMA jobs on a cluster inside the guest, over soft-RoCE on PCI NICs. "make test-rdma" runs it.
package rdmatest
