package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

const (
	certFile    = labDir + "/tls.crt"
	keyFile     = labDir + "/tls.key"
	signingFile = labDir + "/service-accounts.key"
	tokenFile   = labDir + "/tokens.csv"
	kubeletFile = labDir + "/kubelet.yaml"
)

var (
	//go:embed config/kubelet.yaml
	kubeletConfig []byte
	//go:embed config/network-attachment-definitions.yaml
	attachmentCRD string
)

func (c *Cluster) boot() error {
	began := time.Now()
	nri, kubelet, controllerNames := NRI{}, kubeletConfig, "*,-node-lifecycle-controller"
	if isEmulated() { // spare it all work that its tests do not need
		nri.Timeout, kubelet = 30*time.Second, bytes.Replace(kubelet, []byte("UpdateFrequency: 1s"), []byte("UpdateFrequency: 10s"), 1)
		controllerNames = "daemonset-controller,garbage-collector-controller,resourceclaim-controller," +
			"serviceaccount-controller,root-ca-certificate-publisher-controller"
	}
	if err := errors.Join(setUpNetwork(), writeCredentials(), writeContainerdConfig(nri),
		writeCNIConfig(defaultCNIConfig()), os.WriteFile(kubeletFile, kubelet, 0o644)); err != nil {
		return err
	}
	if err := c.connect(); err != nil {
		return err
	}

	const etcdURL = "http://127.0.0.1:2379"
	etcd := c.component("etcd", nil, "--data-dir", labDir+"/etcd",
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	c.APIServer = c.component("kube-apiserver", c.apiServerReady, "--etcd-servers", etcdURL,
		"--advertise-address", NodeIP, "--secure-port=443", "--service-cluster-ip-range", ServiceIP+"/24",
		"--tls-cert-file", certFile, "--tls-private-key-file", keyFile,
		"--token-auth-file", tokenFile, "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://lab.invalid",
		"--service-account-key-file", signingFile, "--service-account-signing-key-file", signingFile,
		"--kubelet-preferred-address-types=InternalIP", "--shutdown-watch-termination-grace-period=1s",
		// With no node lifecycle controller either, a starved or restarted kubelet never taints the node.
		"--disable-admission-plugins=TaintNodesByCondition")
	c.Containerd = c.component("containerd", c.containerdReady, "--config", containerdFile)
	c.Kubelet = c.component("kubelet", c.kubeletReady, "--config", kubeletFile, "--kubeconfig", Kubeconfig,
		"--node-ip", NodeIP+","+NodeIPv6, "-v=2")
	c.Kubelet.prepare = c.markStatusStale
	common := []string{"--kubeconfig", Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	scheduler := c.component("kube-scheduler", nil, common...)
	controllers := c.component("kube-controller-manager", nil, append(common,
		"--controllers="+controllerNames, "--kube-api-qps=500", "--kube-api-burst=500",
		"--root-ca-file", certFile, "--flex-volume-plugin-dir", labDir+"/flex")...)

	for _, step := range []func() error{
		etcd.start, c.APIServer.start, c.Containerd.start, c.Containerd.waitReady,
		func() error { return c.importImages(filepath.Join(c.state, "images")) },
		c.APIServer.waitReady, c.Kubelet.start, scheduler.start, controllers.start,
		func() error {
			_, err := c.run(attachmentCRD, "kubectl", "create", "--validate=false", "-f", "-")
			return err
		},
		c.Kubelet.waitReady,
		func() error { return labenv.Poll("the node to take pods", c.takesPods) },
		c.readVersion,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	fmt.Fprintf(os.Stderr, "lab: Kubernetes %s is up after %.1f s\n", c.Version, time.Since(began).Seconds())
	return nil
}

func (c *Cluster) importImages(dir string) error {
	archives, err := filepath.Glob(filepath.Join(dir, "*.tar"))
	for _, archive := range archives {
		_, failed := c.run("", "ctr", "-n", "k8s.io", "images", "import", "--local", archive)
		err = errors.Join(err, failed)
	}
	return err
}

// writeCredentials makes one serving certificate, and one administrator's token for tests and components alike.
func writeCredentials() error {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey(NodeIP, []net.IP{net.ParseIP(ServiceIP), net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return err
	}
	signingPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	return errors.Join(
		os.WriteFile(certFile, certPEM, 0o644),
		os.WriteFile(keyFile, keyPEM, 0o600),
		os.WriteFile(signingFile, signingPEM, 0o600),
		os.WriteFile(tokenFile, []byte(token+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(clientapi.Config{
			Clusters:       map[string]*clientapi.Cluster{"lab": {Server: "https://127.0.0.1", CertificateAuthorityData: certPEM}},
			AuthInfos:      map[string]*clientapi.AuthInfo{"admin": {Token: token}},
			Contexts:       map[string]*clientapi.Context{"lab": {Cluster: "lab", AuthInfo: "admin"}},
			CurrentContext: "lab",
		}, Kubeconfig))
}

func (c *Cluster) apiServerReady() error {
	return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Timeout(10 * time.Second).Do(context.Background()).Error()
}

func (c *Cluster) takesPods() error {
	ctx, core := context.Background(), c.Client.CoreV1()
	_, accountErr := core.ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
	_, rootErr := core.ConfigMaps(metav1.NamespaceDefault).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	node, nodeErr := c.node()
	if err := errors.Join(accountErr, rootErr, nodeErr); err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the node is not ready: %v", node.Status.Conditions)
}

func (c *Cluster) readVersion() error {
	info, err := c.Client.Discovery().ServerVersion()
	if err == nil {
		c.Version, err = version.ParseGeneric(info.GitVersion)
	}
	return err
}
