//go:build deploy

package itests

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/certs/certstest"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

const chart = "../deploy/helm/holdfast"

// tool runs one of the programs that .ci/deploy installs, and returns its standard output.
func tool(t *testing.T, input string, args ...string) string {
	t.Helper()
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Stdin, command.Stderr = strings.NewReader(input), &complaints
	output, err := command.Output()
	require.NoError(t, err, "%v: %s%s", args, output, &complaints)
	return string(output)
}

// manifest is what these tests read of a Kubernetes object.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct{ Template struct{ Spec podSpec } }
}

type podSpec struct {
	Containers []struct {
		Command []string
		Env     []struct {
			Name      string
			ValueFrom struct {
				FieldRef struct {
					FieldPath string `yaml:"fieldPath"`
				} `yaml:"fieldRef"`
			} `yaml:"valueFrom"`
		}
		Liveness  probe `yaml:"livenessProbe"`
		Readiness probe `yaml:"readinessProbe"`
	}
	Volumes []struct {
		Projected struct{ Sources []map[string]projection }
	}
}

type probe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

type projection struct {
	Name  string
	Items []struct{ Key, Path string }
}

// rendered is a release's objects, by kind and name in lower case.
type rendered map[string]manifest

func render(t *testing.T, values string) rendered {
	all := rendered{}
	decoder := yaml.NewDecoder(strings.NewReader(tool(t, "", "helm", "template", "holdfast", chart, "--set", values)))
	for {
		var object manifest
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		if object.Kind == "Secret" {
			for key, encoded := range object.Data {
				decoded, err := base64.StdEncoding.DecodeString(encoded)
				require.NoError(t, err)
				object.Data[key] = string(decoded)
			}
		}
		all[strings.ToLower(object.Kind)+"/"+object.Metadata.Name] = object
	}
}

// pod runs a container's command as a process. Its paths and addresses are replaced by those of the test.
type pod struct {
	*procs.Process
	t     *testing.T
	spec  podSpec
	root  string
	local *strings.Replacer
}

func newPod(t *testing.T, process *procs.Process, spec podSpec, addresses ...string) pod {
	root := t.TempDir()
	return pod{process, t, spec, root, strings.NewReplacer(append(addresses, "/etc/holdfast", root+"/etc", "/data/", root+"/data/")...)}
}

// mount replaces all of the projected files in one step, as Kubernetes does.
func (p pod) mount(objects rendered) {
	version, err := os.MkdirTemp(p.root, "version")
	require.NoError(p.t, err)
	write := func(path, text string) {
		require.NoError(p.t, os.WriteFile(filepath.Join(version, path), []byte(p.local.Replace(text)), 0o440))
	}
	for _, source := range p.spec.Volumes[0].Projected.Sources {
		for kind, projected := range source {
			data := objects[strings.ToLower(kind)+"/"+projected.Name].Data
			require.NotEmpty(p.t, data, projected.Name)
			for _, item := range projected.Items {
				require.Contains(p.t, data, item.Key)
				write(item.Path, data[item.Key])
			}
			for key, text := range data {
				if projected.Items == nil {
					write(key, text)
				}
			}
		}
	}
	require.NoError(p.t, os.Symlink(version, version+".link"))
	require.NoError(p.t, os.Rename(version+".link", p.root+"/etc"))
}

// start gives the container its variables from the pod's fields.
func (p pod) start(fields map[string]string) {
	require.NoError(p.t, os.Symlink(Binary(p.t), p.root+"/holdfast"))
	container := p.spec.Containers[0]
	p.Binary, p.Args = "env", []string{"PATH=" + p.root + ":" + os.Getenv("PATH")}
	for _, variable := range container.Env {
		require.Contains(p.t, fields, variable.ValueFrom.FieldRef.FieldPath)
		p.Args = append(p.Args, variable.Name+"="+fields[variable.ValueFrom.FieldRef.FieldPath])
	}
	for _, word := range container.Command {
		p.Args = append(p.Args, p.local.Replace(word))
	}
	p.t.Cleanup(p.Kill)
	require.NoError(p.t, p.Start())
}

func TestDeployChartRunsAsProcesses(t *testing.T) {
	objects := render(t, "workers.enabled=true,tlsSecret=tls,reloadSeconds=1,settings.reserve=2MiB,settings.partitions=2")
	secrets := objects["secret/holdfast"].Data
	authority := certstest.NewAuthority(t, t.TempDir(), "ca")
	issue := func() {
		pair := authority.Issue("node")
		objects["secret/tls"] = manifest{Data: map[string]string{"ca.crt": string(authority.PEM()), "tls.crt": string(pair.PEM()), "tls.key": readText(t, pair.KeyFile)}}
	}
	issue()

	p := layOutProcesses(t, 3, procs.Config{})
	var members []string
	for i, n := range p.Nodes {
		members = append(members, fmt.Sprintf("holdfast-%d.holdfast-peers.default.svc.cluster.local:6222", i), n.Peer)
	}
	var pods []pod
	for i, n := range p.Nodes {
		own := append([]string{`":4222"`, n.Listen, `":6222"`, n.Peer, `":8222"`, n.HTTP}, members...)
		pods = append(pods, newPod(t, &n.Process, objects["statefulset/holdfast"].Spec.Template.Spec, own...))
		pods[i].mount(objects)
		require.NotRegexp(t, `222\b.*"|svc\.cluster`, readText(t, pods[i].root+"/etc/holdfast.yaml"), "an address is left that is not the test's")
		pods[i].start(map[string]string{"metadata.name": fmt.Sprint("holdfast-", i), "metadata.labels['topology.kubernetes.io/zone']": fmt.Sprint("zone-", i)})
	}
	p.AwaitAvailable(p.Nodes...)
	for _, probe := range []probe{pods[0].spec.Containers[0].Liveness, pods[0].spec.Containers[0].Readiness} {
		code, body := httpGet(t, "http://"+p.Nodes[0].HTTP+probe.Get.Path)
		require.Equal(t, http.StatusOK, code, body)
	}
	as := func(user string) *nats.Conn {
		return Connect(t, p.URLs(), nats.RootCAs(authority.CertFile), nats.UserInfo(user, secrets[user+".password"]), nats.CustomInboxPrefix("_INBOX."+user))
	}
	p.Conn = as("admin")
	p.CreateQueue("jobs", `{"ack_wait":"2s"}`)
	require.Equal(t, "zone-0", p.Status().Nodes[0].Zone)
	prometheus := startPrometheus(t, p, secrets["http.user"], secrets["http.password"])

	worker := newPod(t, &procs.Process{Log: filepath.Join(t.TempDir(), "worker.log")}, objects["deployment/holdfast-workers"].Spec.Template.Spec,
		"holdfast.default.svc.cluster.local:4222", p.Nodes[1].Listen)
	worker.mount(objects)
	worker.start(nil)
	producer := &Users{t: t, Conn: as("producer"), history: p.history}
	doJob := func(body string) {
		producer.Put("jobs", body)
		Eventually(t, func() error { return mentions(errors.New(readText(t, worker.Log)), body) })
	}
	doJob("first job")

	// The pods take up changed Secrets by themselves.
	issue()
	secrets["passwords.conf"] = strings.Replace(secrets["passwords.conf"], secrets["consumer.password"], "changed", 1)
	secrets["consumer.password"] = "changed"
	for _, pod := range append(pods, worker) {
		pod.mount(objects)
	}
	for _, n := range p.Nodes {
		awaitLog(t, n, `"msg":"reloaded"`)
	}
	doJob("second job")

	for _, query := range append(dashboardQueries(t), adapterQuery(t)) {
		Eventually(t, func() error {
			code, body := httpGet(t, prometheus+"/api/v1/query?query="+url.QueryEscape(query))
			return Unless(code == http.StatusOK && strings.Contains(body, `"value":`), "%s gives %s", query, body)
		})
	}
	require.NoError(t, worker.Stop())
	require.NoError(t, pods[0].Stop())
}

// adapterQuery is the rule that docs/deployment.md gives for the autoscaler's metric.
func adapterQuery(t *testing.T) string {
	_, rest, found := strings.Cut(readText(t, "../docs/deployment.md"), "metricsQuery: '")
	require.True(t, found)
	query, _, _ := strings.Cut(rest, "'")
	return strings.ReplaceAll(query, "<<.LabelMatchers>>", `queue="jobs",group="default"`)
}
