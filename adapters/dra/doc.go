// Package dra is a Kubernetes network driver: it publishes a node's NICs for
// Dynamic Resource Allocation and lends them to pods from the runtime's NRI hooks.
//
// Kubelet's Prepare call reserves a claim's NICs and names CDI devices that do
// not exist yet. Their spec is written once the NICs are in the pod's sandbox,
// so a container that refers to the claim cannot start without them, even if
// the driver is down.
//
// Another vendor can run the package as its own driver: see Options.DriverName,
// Options.Attributes and Options.Prepare.
package dra
