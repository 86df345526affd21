// Package niclend lends a host NIC to a Kubernetes pod, with its addresses and
// routes, and gives it back exactly as it was, whatever crashes on the way.
//
// This package holds no code. The core is three packages with no Kubernetes, CNI
// or gRPC in them:
//
//   - [github.com/niclend/niclend/nic] finds, describes and watches NICs.
//   - [github.com/niclend/niclend/ipstate] captures, restores and records a link's state.
//   - [github.com/niclend/niclend/netnsmove] makes and ends loans. Start here.
//
// The packages under adapters wrap them as a CNI plugin, a device plugin, a DRA
// driver and an NRI plugin, and can be imported too.
package niclend
