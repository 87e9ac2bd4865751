package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
	"github.com/holdfast/holdfast/internal/certs/certstest"
)

func run(t *testing.T, args ...string) (output string, status int) {
	var printed strings.Builder
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(&printed)
	root.SetErr(&printed)
	status = cli.Execute(t.Context(), root)
	return printed.String(), status
}

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		require.Contains(t, command.Example, "holdfast ", command.CommandPath())
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(rootCommand())
}

func TestVersionNamesThePeerProtocol(t *testing.T) {
	output, status := run(t, "version", "--json")
	require.Zero(t, status)
	var printed version
	require.NoError(t, json.Unmarshal([]byte(output), &printed))
	require.Equal(t, 1, printed.PeerProtocol)
	require.NotEmpty(t, printed.Version)
}

func TestFlagsAreCompleted(t *testing.T) {
	output, _ := run(t, "__complete", "node", "--log-")
	require.Contains(t, output, "--log-level")
}

func TestConfigCheckPrintsTheResultAndTouchesNothing(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "node.yaml")
	require.NoError(t, os.WriteFile(file, []byte("name: n1\nmembers: n1\ndir: data\n"), 0o600))
	t.Setenv("HOLDFAST_RESERVE", "1 GiB")
	output, status := run(t, "config", "check", file)
	require.Zero(t, status, output)
	require.Contains(t, output, "name: n1 # from the file\n")
	require.Contains(t, output, "reserve: 1GiB # from HOLDFAST_RESERVE\n")
	require.NoDirExists(t, filepath.Join(dir, "data"))

	output, status = run(t, "config", "check", file, "--replicas", "3")
	require.Equal(t, 1, status)
	require.Contains(t, output, "--replicas is 3")
}

func TestConfigCheckJudgesCertificatesAndVariables(t *testing.T) {
	dir := t.TempDir()
	authority := certstest.NewAuthority(t, dir, "ca")
	natsConfig := filepath.Join(dir, "nats.conf")
	pair := authority.Issue("node")
	require.NoError(t, os.WriteFile(natsConfig, fmt.Appendf(nil, "tls { cert_file: %q, key_file: %q }", pair.CertFile, pair.KeyFile), 0o600))
	check := func(flags ...string) (string, int) {
		return run(t, append([]string{"config", "check", "--name", "n1", "--members", "n1", "--dir", dir}, flags...)...)
	}
	for _, c := range []struct {
		dates  certstest.Change
		says   string
		status int
	}{
		{certstest.Valid(-2*time.Hour, -time.Hour), "node.pem) expired on", 1},
		{certstest.Valid(time.Hour, 2*time.Hour), "node.pem) is not valid until", 1},
		{certstest.Valid(-100*time.Hour, time.Hour), "node.pem) expires soon", 0},
	} {
		authority.Issue("node", c.dates)
		for _, flags := range [][]string{{"--nats-config", natsConfig}, {"--nats", "127.0.0.1:1", "--tls-cert", pair.CertFile, "--tls-key", pair.KeyFile}} {
			output, status := check(flags...)
			require.Equal(t, c.status, status, output)
			require.Contains(t, output, c.says)
		}
	}
	t.Setenv("HOLDFAST_RESERV", "1GB")
	output, status := check()
	require.Equal(t, 1, status)
	require.Contains(t, output, "did you mean HOLDFAST_RESERVE?")
}

func TestCrashIsNotTheStatusOfAMistake(t *testing.T) {
	const variable = "CRASH_FOR_TEST"
	if how := os.Getenv(variable); how != "" {
		abortOnCrash()
		if how == "out of memory" {
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: 1 << 30, Max: 1 << 30}))
			runtime.KeepAlive(make([]byte, 2<<30))
		}
		panic("on purpose")
	}
	crashes := map[string]string{"panic": "panic: on purpose"}
	// Only Linux enforces the limit, and the race detector would reach it before Go does.
	build, _ := debug.ReadBuildInfo()
	if runtime.GOOS == "linux" && !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		crashes["out of memory"] = "fatal error: "
	}
	for how, says := range crashes {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+how)
		output, err := child.CombinedOutput()
		require.ErrorContains(t, err, "signal: abort", "%s", output)
		require.Contains(t, string(output), says)
	}
}

func TestEverySettingIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	require.NoError(t, err)
	config.NewNode().Flags.VisitAll(func(flag *pflag.Flag) { require.Contains(t, string(manual), "`"+flag.Name+"`") })
}

// The check binds and dials none of the file's addresses.
func TestComposeFileGivesEachNodeValidSettings(t *testing.T) {
	data, err := os.ReadFile("../../deploy/compose.yaml")
	require.NoError(t, err)
	var compose struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
		}
	}
	require.NoError(t, yaml.Unmarshal(data, &compose))
	require.Len(t, compose.Services, 3)
	t.Setenv("HOLDFAST_DIR", "/data")
	for _, service := range compose.Services {
		for name, value := range service.Environment {
			t.Setenv(name, value)
		}
		output, status := run(t, append([]string{"config", "check"}, service.Command[1:]...)...)
		require.Zero(t, status, output)
	}
}

// The check binds none of these addresses.
func TestErrorsNameFlagsAndNotFields(t *testing.T) {
	natsConfig := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(natsConfig, []byte("jetstream: true"), 0o600))
	for flags, refusal := range map[string]string{
		"--name=":                            "--name is missing: say which of --members this node is",
		"--members=":                         "--members is missing: list every node, as in n1=127.0.0.1:6221,n2=127.0.0.1:6222",
		"--members n1,n2":                    "--members: n1 has no address; write n1=host:port, or pass --nats to use an existing NATS",
		"--dir=":                             "--dir is missing",
		"--partitions -1":                    "--partitions is -1",
		"--reserve 128":                      "--reserve is 128 bytes, and must be at least 64KiB; give a unit, as in 128MiB",
		"--dir /dev/null/data":               "cannot use --dir",
		"--reserve 9000000GB":                "less than --reserve",
		"--http 127.0.0.1:4222":              "--listen 127.0.0.1:4222 and --http 127.0.0.1:4222 need the same port",
		"--insecure --listen 192.0.2.1:4222": "--listen 192.0.2.1:4222: it is not an address of this machine",
		"--nats ws://a,nats://b":             "--nats mixes WebSocket URLs with others",
		"--nats nats://a:99999":              "--nats: entry 1 is not a URL",
		"--prefix a.*":                       "--prefix: ",
		"--http off --pprof":                 "--pprof needs --http",
		"--http :8222":                       "--http :8222 is open to the network, and needs no credentials: pass --http-password-file, or --insecure",
		"--listen :4222":                     "--listen :4222 is open to the network, and clients need no credentials: define users in a file given to --nats-config, or pass --insecure",
		"--nats a --peer-listen b:1":         "--nats-config, --peer-secret-file and --peer-listen are for the embedded NATS server; leave them out with --nats",
		"--nats-config " + natsConfig:        "run your own NATS servers and pass --nats",
	} {
		output, status := run(t, append(strings.Fields("config check --name n1 --members n1 --dir data"), strings.Fields(flags)...)...)
		require.Equal(t, 1, status, flags)
		require.Contains(t, output, refusal)
		require.NotContains(t, output, "Config.")
	}
}
