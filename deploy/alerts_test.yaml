# promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1h
tests:
  # The clock starts at zero, so this certificate expires on day 15.
  - interval: 1h
    input_series:
      - series: holdfast_certificate_expiry_timestamp_seconds{node="n1",use="peers"}
        values: 1296000+0x400
    alert_rule_test:
      - {eval_time: 12h, alertname: HoldfastCertificateExpiring, exp_alerts: []}
      - eval_time: 2d
        alertname: HoldfastCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: ticket, node: n1, use: peers}
            exp_annotations: {summary: "The peers certificate of n1 has under two weeks left. Renew it, and reload."}
      - {eval_time: 12d, alertname: HoldfastCertificateAboutToExpire, exp_alerts: []}
      - eval_time: 16d
        alertname: HoldfastCertificateAboutToExpire
        exp_alerts:
          - exp_labels: {severity: page, node: n1, use: peers}
            exp_annotations: {summary: "The peers certificate of n1 has under two days left. Renew it, and reload."}
