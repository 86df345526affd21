.PHONY: generate

generate: ## Regenerate the CRD and the deep-copy code from the Go types
	go generate ./adapters/nri/v1alpha1
