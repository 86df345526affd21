package cluster

import (
	"context"
	"errors"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// markStatusStale blanks a field of the node's status that kubelet fills in with every report.
// Until its first one, the node shows the resources of the kubelet before; they may then drop to 0.
func (c *Cluster) markStatusStale() error {
	_, err := c.Client.CoreV1().Nodes().PatchStatus(context.Background(), NodeName, []byte(`{"status":{"nodeInfo":{"kubeletVersion":""}}}`))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// kubeletReady returns nil once kubelet has reported the node's status and takes device plugins.
func (c *Cluster) kubeletReady() error {
	node, err := c.node()
	if err != nil {
		return err
	}
	if node.Status.NodeInfo.KubeletVersion == "" {
		return errors.New("it has not reported the node's status")
	}
	conn, err := net.Dial("unix", "/var/lib/kubelet/device-plugins/kubelet.sock")
	if err != nil {
		return err
	}
	return conn.Close()
}
