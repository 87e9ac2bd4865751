//go:build deploy

package itests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/certs/certstest"
	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

func claimAddresses(t *testing.T, addresses ...*string) {
	block, err := ports.Claim()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, block.Close()) })
	require.NoError(t, block.Addresses(addresses...))
}

// serve runs one of the servers that .ci/deploy installs, until the test ends.
func serve(t *testing.T, args ...string) *procs.Process {
	server := &procs.Process{Binary: args[0], Args: args[1:], Log: filepath.Join(t.TempDir(), "log")}
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		server.Kill()
		if t.Failed() {
			t.Logf("the log of %s:\n%s", args[0], lastLines(readText(t, server.Log), 20))
		}
	})
	return server
}

// startPrometheus scrapes the nodes, and returns its URL.
func startPrometheus(t *testing.T, p *Processes, user, password string) string {
	var address string
	claimAddresses(t, &address)
	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs:\n- job_name: holdfast\n  scrape_interval: 1s\n  basic_auth: {username: %q, password: %q}\n  static_configs:\n", user, password)
	for _, n := range p.Nodes {
		config += fmt.Sprintf("  - targets: [%q]\n", n.HTTP)
	}
	require.NoError(t, os.WriteFile(dir+"/config.yaml", []byte(config), 0o600))
	serve(t, "prometheus", "--config.file="+dir+"/config.yaml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address)
	Eventually(t, func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return "http://" + address
}

// startKubernetes runs an API server, which judges and stores objects but runs no pod. It returns the
// flag that points helm and kubectl at it.
func startKubernetes(t *testing.T) (kubeconfig string) {
	var etcd, etcdPeers, api string
	claimAddresses(t, &etcd, &etcdPeers, &api)
	etcd, etcdPeers = "http://"+etcd, "http://"+etcdPeers
	dir := t.TempDir()
	authority := certstest.NewAuthority(t, dir, "ca")
	own, admin := authority.Issue("api"), authority.Issue("admin")
	serve(t, "etcd", "--data-dir", dir+"/etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", etcdPeers, "--initial-advertise-peer-urls", etcdPeers, "--initial-cluster", "default="+etcdPeers)
	host, port, err := net.SplitHostPort(api)
	require.NoError(t, err)
	server := serve(t, "kube-apiserver", "--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--cert-dir", dir, "--service-cluster-ip-range", "10.0.0.0/24",
		"--tls-cert-file", own.CertFile, "--tls-private-key-file", own.KeyFile, "--client-ca-file", authority.CertFile,
		"--service-account-issuer", "https://"+api, "--service-account-key-file", own.CertFile, "--service-account-signing-key-file", own.KeyFile)

	require.NoError(t, os.WriteFile(dir+"/kubeconfig", fmt.Appendf(nil, `
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {client-certificate: %q, client-key: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`, "https://"+api, authority.CertFile, admin.CertFile, admin.KeyFile), 0o600))
	kubeconfig = "--kubeconfig=" + dir + "/kubeconfig"
	Eventually(t, func() error {
		require.True(t, server.Running(), "the API server has exited")
		return exec.CommandContext(t.Context(), "kubectl", kubeconfig, "get", "--raw", "/readyz").Run()
	})
	return kubeconfig
}

func TestDeployKubernetesTakesTheChart(t *testing.T) {
	t.Setenv("KUBECACHEDIR", t.TempDir())
	kubeconfig := startKubernetes(t)
	kubectl := func(input string, args ...string) string {
		return tool(t, input, append([]string{"kubectl", kubeconfig, "--namespace", "queues", "--warnings-as-errors"}, args...)...)
	}
	kubectl(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "queues", "labels": {"pod-security.kubernetes.io/warn": "restricted"}}}`, "create", "-f", "-")
	for _, values := range []string{
		"nodes=1",
		"nodes=5,workers.enabled=true,tlsSecret=tls,existingSecret=own,zoneSpread=DoNotSchedule,storage.className=fast,podAnnotations.a=b,nodeSelector.disk=ssd",
	} {
		kubectl(tool(t, "", "helm", "template", "shop", chart, "--namespace", "queues", "--set", values), "create", "--dry-run=server", "--validate=strict", "-f", "-")
	}

	// A new user changes no password, and restarts no node.
	install := func(values string) (kept string) {
		tool(t, "", "helm", kubeconfig, "upgrade", "--install", "holdfast", chart, "--namespace", "queues", "--set", values)
		return kubectl("", "get", "secret/holdfast", "statefulset/holdfast", "-o", `jsonpath={..peer\.secret} {..admin\.password} {..generation}`)
	}
	first := install("nodes=3")
	require.Regexp(t, `^\S{40,} \S{40,} 1$`, first)
	require.Equal(t, first, install("users.auditor.publish={hf.admin.status}"))
	require.NotEmpty(t, kubectl("", "get", "secret/holdfast", "-o", `jsonpath={.data.auditor\.password}`))
}
