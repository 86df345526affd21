package v1alpha1_test

import (
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/niclend/niclend/adapters/nri/v1alpha1"
)

func ExampleAddToScheme() {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	object, err := runtime.Decode(serializer.NewCodecFactory(scheme).UniversalDeserializer(), []byte(`
apiVersion: niclend.dev/v1alpha1
kind: PodNetworkProfile
spec:
  routes: [{interface: net1, destination: 198.18.0.0/16, gateway: 192.0.2.1}]`))
	if err != nil {
		log.Fatal(err)
	}
	route := object.(*v1alpha1.PodNetworkProfile).Spec.Routes[0]
	fmt.Println(route.Destination, "through", route.Interface)
	// Output: 198.18.0.0/16 through net1
}
