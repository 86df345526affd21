package deviceplugin_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/niclend/niclend/adapters/deviceplugin"
	"github.com/niclend/niclend/internal/testutil/sysfsfixture"
	"github.com/niclend/niclend/lendtest"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestMain(m *testing.M) { lendtest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a host with real links, a fake sysfs and a fake kubelet.
type node struct {
	*lendtest.Node
	sysfs     *sysfsfixture.Tree
	opts      deviceplugin.Options
	exclusive atomic.Bool
	kubelet   *fakeKubelet
}

// newNode takes the keys of the pool amd.com/nic, in YAML's flow style.
func newNode(t *testing.T, keys string) *node {
	// A test's own directory can be too long for a socket's path.
	dir, err := os.MkdirTemp("", "dp")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	n := &node{Node: lendtest.NewNode(t), sysfs: sysfsfixture.New(t)}
	n.opts = deviceplugin.Options{
		Config:     []byte("resourceList: [{resourceName: nic, resourcePrefix: amd.com, " + keys + "}]"),
		Core:       netnsmove.Options{StateDir: t.TempDir(), CordonDir: t.TempDir(), Host: nic.Options{Netns: n.Host.Path, SysfsRoot: n.sysfs.Root}},
		KubeletDir: dir, DeviceInfoDir: t.TempDir(), HealthGrace: -1, HealthInterval: 10 * time.Millisecond,
	}
	n.kubelet = startKubelet(t, dir)
	return n
}

// addRails adds rail0 and rail1: RDMA NICs on NUMA nodes 0 and 1.
func (n *node) addRails() {
	n.AddNIC("rail0", "192.0.2.2/24", "192.0.2.1/24")
	n.AddNIC("rail1", "198.51.100.2/24", "198.51.100.1/24")
	n.sysfs.RootComplex("0000:40", 0).NIC("0000:41:00.0", sysfsfixture.Pollara).Link("rail0").RDMA("ionic_0", 0)
	n.sysfs.RootComplex("0000:80", 1).NIC("0000:81:00.0", sysfsfixture.Pollara).Link("rail1").RDMA("ionic_1", 1)
}

const bothRails = "0000:41:00.0 Healthy [0], 0000:81:00.0 Healthy [1]"

func (n *node) start(t *testing.T) (plugin *deviceplugin.Plugin, stop func()) {
	t.Helper()
	plugin, err := deviceplugin.New(n.opts)
	must(t, err)
	plugin.FakeRDMAMode(n.exclusive.Load)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := plugin.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return plugin, func() { cancel(); running.Wait() }
}

func (n *node) lend(t *testing.T, pod *lendtest.Netns, id string) *netnsmove.Lender {
	t.Helper()
	lender, err := netnsmove.New(n.opts.Core)
	must(t, err)
	_, err = lender.Lend(t.Context(), netnsmove.Request{
		Device: nic.Selector{ID: id}, Netns: pod.Path, Owner: netnsmove.Owner{ID: "sandbox"}, Config: netnsmove.Config{Name: "net1"},
	})
	must(t, err)
	pod.WaitUp(t, "net1")
	return lender
}

// fakeKubelet speaks kubelet's side of the protocol. The cluster tests use the real one.
type fakeKubelet struct {
	api.UnimplementedRegistrationServer
	podresources.UnimplementedPodResourcesListerServer
	dir  string
	ctx  context.Context
	stop func()

	streams   sync.WaitGroup
	mu        sync.Mutex // guards the rest
	refusal   error
	client    api.DevicePluginClient
	events    []string // registrations, lists and hang-ups
	allocated []string
}

func startKubelet(t *testing.T, dir string) *fakeKubelet {
	sockets, err := filepath.Glob(dir + "/*.sock")
	must(t, err)
	for _, socket := range sockets {
		_ = os.Remove(socket) // its plugin may be faster
	}
	listener, err := net.Listen("unix", dir+"/kubelet.sock")
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	k, server := &fakeKubelet{dir: dir, ctx: ctx}, grpc.NewServer(grpc.WaitForHandlers(true))
	api.RegisterRegistrationServer(server, k)
	podresources.RegisterPodResourcesListerServer(server, k)
	k.streams.Go(func() { _ = server.Serve(listener) })
	k.stop = func() { server.Stop(); cancel(); k.streams.Wait() }
	t.Cleanup(k.stop)
	return k
}

func (k *fakeKubelet) Register(ctx context.Context, r *api.RegisterRequest) (*api.Empty, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.refusal != nil {
		return nil, k.refusal
	}
	conn, err := grpc.NewClient("unix://"+filepath.Join(k.dir, r.Endpoint), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	client := api.NewDevicePluginClient(conn)
	options, err := client.GetDevicePluginOptions(ctx, &api.Empty{})
	if err != nil || r.Version != api.Version || !options.GetPreferredAllocationAvailable {
		return nil, errors.Join(fmt.Errorf("bad registration: %v", r), err, conn.Close())
	}
	k.client, k.events = client, append(k.events, "register "+r.ResourceName)
	k.streams.Go(func() {
		defer conn.Close()
		defer k.note("hang up")
		stream, err := client.ListAndWatch(k.ctx, &api.Empty{})
		for err == nil {
			var list *api.ListAndWatchResponse
			if list, err = stream.Recv(); err == nil {
				k.note(summary(list))
			}
		}
	})
	return &api.Empty{}, nil
}

func (k *fakeKubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	containers := []*podresources.ContainerResources{{Devices: []*podresources.ContainerDevices{{ResourceName: "amd.com/nic", DeviceIds: k.allocated}, {ResourceName: "amd.com/other", DeviceIds: []string{"0000:41:00.0"}}}}}
	return &podresources.ListPodResourcesResponse{PodResources: []*podresources.PodResources{{Containers: containers}}}, nil
}

func (k *fakeKubelet) setAllocated(ids ...string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.allocated = ids
}

func summary(list *api.ListAndWatchResponse) string {
	var devices []string
	for _, d := range list.Devices {
		var numa []int64
		for _, node := range d.GetTopology().GetNodes() {
			numa = append(numa, node.ID)
		}
		devices = append(devices, fmt.Sprint(d.ID, " ", d.Health, " ", numa))
	}
	return strings.Join(devices, ", ")
}

func (k *fakeKubelet) note(event string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.events = append(k.events, event)
}

// expect waits until exactly these events have come since the last call.
func (k *fakeKubelet) expect(t *testing.T, want ...string) (client api.DevicePluginClient) {
	t.Helper()
	lendtest.Eventually(t, func() error {
		k.mu.Lock()
		defer k.mu.Unlock()
		if !slices.Equal(k.events, want) {
			return fmt.Errorf("kubelet saw %q, want %q", k.events, want)
		}
		client, k.events = k.client, nil
		return nil
	})
	return client
}

const registered = "register amd.com/nic"
