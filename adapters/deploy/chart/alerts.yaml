# Prometheus rules. Every daemon on a node reports all its loans, so the rules
# merge them by the label "node", which the scrape must add.
groups:
  - name: niclend
    rules:
      - alert: NiclendReturnStuck
        expr: max by (node, device) (niclend_unfinished_return_age_seconds) > 300
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: NIC {{ $labels.device }} of node {{ $labels.node }} is not back as it was
          description: No pod can have it until it is. Run "niclend status" on the node for the cause.
      - alert: NiclendCarrierLost
        expr: max by (node, device, interface, pod_namespace, pod_name) (niclend_nic_carrier == 0 and niclend_nic_up == 1) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.interface }} of pod {{ $labels.pod_namespace }}/{{ $labels.pod_name }} has no carrier"
          description: Check the cable and switch port of NIC {{ $labels.device }} on node {{ $labels.node }}.
      - alert: NiclendRecordsUnreadable
        expr: max by (node) (niclend_loans{state="damaged"} > 0 or niclend_records_readable == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Loan records of node {{ $labels.node }} cannot be read
          description: Their NICs cannot be restored. Run "niclend doctor" on the node.
