# Needs labs.mk.
.PHONY: demo-cluster

demo-cluster: ## Lend two NICs to a pod on a real Kubernetes, and show it (as root)
	@NICLEND_DEMO=1 NICLEND_MAINS=niclend,niclend-cni,niclend-device-plugin \
		$(LAB_GO) test -v -count=1 -timeout=40m -run '^TestDevicePluginTwoNICs$$' ./clustertest
