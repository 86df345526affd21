//go:build soak

package clustertest

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/labs/internal/usage"
)

var (
	soakSeed = flag.Uint64("seed", 1, "seed of the victims and the kill times")
	soakPods = flag.Int("pods", 200, "pods to run")
)

// TestSoak runs pods eight at a time: two through the device plugin and six through
// DRA, all with a profile. A daemon is killed while each batch starts and ends.
// Each batch has a NIC cordoned and a pool edited under it.
// Each daemon is spared for half of the run, so that its memory can be watched.
func TestSoak(t *testing.T) {
	const batch, counted = 8, 2
	rails := dpAddRails(t, batch)
	expectAsBefore := dpRemember(t)
	release := lab.Install(t, "niclend", "--set=devicePlugin.enabled=true,nri.enabled=true,cni.enabled=false",
		`--set-json=devicePlugin.config={"resourceList":[{"resourceName":"nic","resourcePrefix":"amd.com","selectors":{"names":["rail[01]"]}}]}`,
		"--set-json=dra.config="+railsPool("rail[2-7]"))
	t.Cleanup(func() { draDeleteSlices(t) })
	lab.Apply(t, dpExamples+"network-routes.yaml")
	lab.Apply(t, "examples/dra/classes.yaml")
	lab.ApplyYAML(t, nriProfile("soak", `{podSelector: {}, rules: [{priority: 77, table: 77}], policy: {ingress: {allow: [{ports: [{port: 9090}]}]}}}`))
	for _, rail := range rails[counted:] {
		draTemplate(t, rail.Name, "", rail.Name)
	}
	daemons := map[string]*cluster.Daemon{}
	for _, name := range []string{"device-plugin", "dra", "nri"} {
		daemons[name] = release.Daemon(name)
		daemons[name].Start(t)
	}
	pools := offering{adapter: "dra", daemon: daemons["dra"], release: release}
	random, samples, kills := rand.New(rand.NewPCG(*soakSeed, 0)), map[string][]usage.Usage{}, 0
	strike := func(victims ...string) {
		victim := daemons[victims[random.IntN(len(victims))]]
		time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
		victim.Kill(t)
		time.Sleep(time.Duration(random.Int64N(int64(time.Second))))
		victim.Start(t)
		kills++
	}
	rounds, start := *soakPods/batch, time.Now()
	for round := range rounds {
		// Kubelet rejects a pod that arrives while its device plugin is down, so that dies only at deletions.
		atStart, atEnd, spared := []string{"dra"}, []string{"dra", "device-plugin"}, []string{"nri"}
		if round >= rounds/2 {
			atStart, atEnd, spared = spared, spared, atEnd
		}
		lab.WaitAllocatable(t, dpResource, counted)
		var pods []cluster.Pod
		for i, rail := range rails {
			spec := draPod(fmt.Sprintf("soak-%d-%d", round, i), rail.Name)
			if i < counted {
				spec = dpPod(spec.Name, 1)
			}
			pods = append(pods, lab.CreatePod(t, spec))
		}
		strike(atStart...)
		var held []*os.File
		for i, pod := range pods {
			pod.WaitRunning(t)
			if i < counted {
				i = int(pod.Exec(t, "echo $PCIDEVICE_AMD_COM_NIC")[len("rail")] - '0')
			}
			rails[i].expectRoutedIn(t, pod, "net1")
			lab.Wait(t, "the profile in "+pod.Name, func() error { _, err := pod.TryExec("sh", "-c", "ip rule | grep ^77:"); return err })
			// Hardware would go home when the namespace ends; a veth would end with it.
			namespace, err := os.Open(pod.Sandbox(t).Netns)
			draCheck(t, err)
			held = append(held, namespace)
		}
		// A lent NIC is cordoned, and the DRA driver's pool loses some of its own.
		cordoned := rails[random.IntN(batch)].Name
		lab.Run(t, "niclend", "cordon", cordoned)
		pools.setPools(t, railsPool(fmt.Sprintf("rail[2-%d]", 2+random.IntN(5))))
		draCheck(t, lab.Client.CoreV1().Pods("default").DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		strike(atEnd...)
		for _, pod := range pods {
			pod.WaitGone(t)
		}
		lab.Wait(t, "the driver's files to go", draFilesGone)
		expectOutput(t, "list", cordoned+" .* cordoned")
		lab.Run(t, "niclend", "uncordon", cordoned)
		pools.setPools(t, railsPool("rail[2-7]"))
		chartScrape(t, daemons["dra"].Pod(), `niclend_pool_nics_free.* 6`)
		draWaitSlices(t, batch-counted)
		for _, namespace := range held {
			namespace.Close()
		}
		for _, name := range spared {
			samples[name] = append(samples[name], usage.Of(daemons[name].PID(t)))
		}
	}
	t.Logf("%d pods and %d kills in %s", rounds*batch, kills, time.Since(start).Round(time.Second))
	for name := range daemons {
		usage.ExpectFlat(t, name, samples[name])
	}
	release.Uninstall(t)
	expectAsBefore()
}
