// Package v1alpha1 holds the PodNetworkProfile API of the group niclend.dev.
//
// +groupName=niclend.dev
// +kubebuilder:object:generate=true
package v1alpha1

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 object crd paths=. output:crd:dir=../../deploy/chart/crds

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The API's names.
const (
	Group    = "niclend.dev"
	Version  = "v1alpha1"
	Resource = "podnetworkprofiles"
)

// ProfilesAnnotation on a pod names profiles of its namespace, separated by commas.
const ProfilesAnnotation = "niclend.dev/profiles"

// AddToScheme registers the types, for typed clients.
func AddToScheme(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: Group, Version: Version}
	scheme.AddKnownTypes(version, &PodNetworkProfile{}, &PodNetworkProfileList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
