package config

import (
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
)

func write(t *testing.T, dir, name, text string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, file string, variables map[string]string, args ...string) (*Node, broker.Config, error) {
	n := NewNode()
	require.NoError(t, n.Flags.Parse(append(args, "--config", file)))
	if err := n.Resolve(func(name string) string { return variables[name] }); err != nil {
		return n, broker.Config{}, err
	}
	config, err := n.Broker(io.Discard)
	config.Logger = nil
	return n, config, err
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	file := write(t, t.TempDir(), "node.yaml", "name: file\nprefix: file\nlisten: file:1\npprof: yes\n")
	variables := map[string]string{"HOLDFAST_NAME": "variable", "HOLDFAST_PREFIX": "variable", "HOLDFAST_PEER_LISTEN": "variable:1"}
	_, config, err := load(t, file, variables, "--name", "flag")
	require.NoError(t, err)
	require.Equal(t, broker.Config{
		Name: "flag", Prefix: "variable", PeerListen: "variable:1", Listen: "file:1", Profiling: true,
		HTTP: "127.0.0.1:8222", Partitions: 4, Reserve: 128 << 20,
	}, config)
}

func inUTF16(text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		out = append(out, byte(unit), byte(unit>>8))
	}
	return string(out)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const plain = "name: n1\ndir: data\nmembers: n1=a:1,n2=b:2\nreserve: 10GiB\npartitions: 10\n"
	respell := func(from, to string) string { return strings.ReplaceAll(plain, from, to) }
	for name, text := range map[string]string{
		"plain":              plain,
		"CRLF":               respell("\n", "\r\n"),
		"byte-order mark":    "\ufeff" + plain,
		"UTF-16":             inUTF16(plain),
		"comments":           "# ours\n---\n" + respell("\n", "  # why\n\n"),
		"spaced members":     respell("n1=a:1,n2=b:2", "n1 = a:1, n2 = b:2,"),
		"list of members":    respell("n1=a:1,n2=b:2", "\n  - n1=a:1\n  - n2: b:2"),
		"map of members":     respell("n1=a:1,n2=b:2", "\n  n1: a:1\n  n2: b:2"),
		"block of members":   respell("n1=a:1,n2=b:2", "|\n  n1=a:1\n  n2=b:2"),
		"spaced size":        respell("10GiB", "10 gib"),
		"leading zero":       respell("partitions: 10", "partitions: 010"),
		"tabs":               respell("n1=a:1,n2=b:2", "\n\tn1:\ta:1\t# first\n\t\n\tn2: b:2"),
		"a tab among spaces": respell("n1=a:1,n2=b:2", "\n\tn1: a:1\n    n2: b:2"),
		"tabs in a list":     respell("n1=a:1,n2=b:2", "\n\t-\tn1=a:1\n\t- n2: b:2"),
		"no-break spaces":    strings.ReplaceAll(respell("n1=a:1,n2=b:2", "\n  n1: a:1\n  n2 : b:2"), " ", "\u00a0"),
		"one in UTF-16":      inUTF16(respell("dir: data", "dir:\u00a0data\u202f# here")),
		"capitals":           respell("name", "Name"),
		"empty value":        plain + "log_level:\n",
	} {
		dir := t.TempDir()
		_, config, err := load(t, write(t, dir, "node.yaml", text), nil)
		require.NoError(t, err, name)
		require.Equal(t, broker.Config{
			Name: "n1", Dir: filepath.Join(dir, "data"), Reserve: 10 << 30, Partitions: 10,
			Members: []broker.Member{{Name: "n1", Address: "a:1"}, {Name: "n2", Address: "b:2"}},
			Listen:  "127.0.0.1:4222", HTTP: "127.0.0.1:8222", Prefix: "hf",
		}, config, name)
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for text, refusal := range map[string]string{
		"name: n1\n\nmembrs: n1":        `line 3: unknown key "membrs"; the nearest known one is "members"`,
		"data-dir: /x":                  `the nearest known one is "dir"`,
		"name: a\nname: b":              `line 2: "name" is already set on line 1`,
		"reserve: lots":                 `line 1: reserve: "lots" is not a size`,
		"partitions: four":              `line 1: partitions must be a whole number`,
		"partitions: 0":                 `--partitions must be at least 1`,
		"insecure: maybe":               `line 1: insecure must be true or false`,
		"log-level: loud":               `"loud" is not one of debug, info, warn, error`,
		"name: [a, b]":                  `line 1: name takes a single value`,
		"members: n.1=a:1":              `node name "n.1"`,
		"name: a\n\tdir: b":             `line 2 has a tab to indent`,
		"name: a\ndir:\u200bb\nhttp: c": `line 2 has the invisible character U+200B`,
		"```yaml\nname: a":              "line 1 has '`' at its start",
		"name=n1":                       `line 1: expected "key: value"`,
		"name: a\n---\nname: b":         `a second YAML document`,
		"peer-secret-file: missing":     `--peer-secret-file: open `,
		"user: u\npassword-file: pw":    `are for --nats`,
	} {
		_, _, err := load(t, write(t, t.TempDir(), "node.yaml", text), nil)
		require.ErrorContains(t, err, refusal, text)
	}
	file := write(t, t.TempDir(), "node.yaml", "reserve: lots")
	_, _, err := load(t, file, nil, "--reserve", "1GB")
	require.ErrorContains(t, err, "is not a size", "an overridden mistake would wait for the day that the flag goes")
	_, _, err = load(t, file, map[string]string{"HOLDFAST_REPLICAS": "x"})
	require.ErrorContains(t, err, "HOLDFAST_REPLICAS: replicas must be a whole number")
}

func TestPrintedSettingsHoldNoSecretAndReadBack(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "http.password", "\ufeffhunter2\r\n")
	file := write(t, dir, "node.yaml", "name: n1\nmembers: [n1, n2]\nreplicas: 2\nhttp-password-file: http.password\n")
	n, config, err := load(t, file, map[string]string{"HOLDFAST_NATS": "nats://u:hunter2@127.0.0.1:1"})
	require.NoError(t, err)
	require.Equal(t, "hunter2", config.HTTPPassword)

	var printed strings.Builder
	require.NoError(t, n.Print(&printed))
	require.NotContains(t, printed.String(), "hunter2")
	require.Contains(t, printed.String(), "nats: nats://xxxxx@127.0.0.1:1 # from HOLDFAST_NATS")

	_, again, err := load(t, write(t, dir, "printed.yaml", printed.String()), nil, "--nats", config.NATS)
	require.NoError(t, err)
	require.Equal(t, config, again)
}

func TestSpacesInsideAValueStay(t *testing.T) {
	_, config, err := load(t, write(t, t.TempDir(), "node.yaml", "dir: /a\u00a0b\tc\n"), nil)
	require.NoError(t, err)
	require.Equal(t, "/a\u00a0b\tc", config.Dir)
}

func TestUnknownVariablesAreNamed(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "nats.conf", "authorization { token: $HOLDFAST_TOKEN }")
	n, _, err := load(t, write(t, dir, "node.yaml", "nats-config: nats.conf"), map[string]string{"HOLDFAST_USER": "admin"})
	require.NoError(t, err, "a client command's credentials do not stop a node")

	misspelt, others := n.UnknownVariables(strings.Fields(`PATH=/bin HOLDFASTER=1 HOLDFAST_LOG_LEVEL=x HOLDFAST_CONFIG=x HOLDFAST_EMPTY= HOLDFAST_TOKEN=x
		HOLDFAST_SERVER=x HOLDFAST_INBOX_PREFIX=x HOLDFAST_TIMEOUT=x HOLDFAST_QUEUE=x HOLDFAST_TIME=x HOLDFAST_ID=x HOLDFAST_HEADER_DIR=x
		HOLDFAST_SERVICE_HOST=x HOLDFAST_SERVICE_PORT=1 HOLDFAST_SERVICE_PORT_HTTP=1 HOLDFAST_PORT=tcp://x:1 HOLDFAST_PORT_4222_TCP=x
		HOLDFAST_PORT_4222_TCP_ADDR=x HOLDFAST_PEERS_SERVICE_HOST=x HOLDFAST_PEERS_PORT=tcp://x:1`))
	require.Empty(t, append(misspelt, others...))

	for name, meant := range map[string]string{
		"HOLDFAST_LOGLEVEL": "LOG_LEVEL", "HOLDFAST_REPLICA": "REPLICAS", "HOLDFAST_DATA_DIR": "DIR", "HOLDFAST_CONFG": "CONFIG",
		"HOLDFAST_PEER_SECRET": "PEER_SECRET_FILE", "holdfast_name": "NAME", "HOLDFAST_LOG-LEVEL": "LOG_LEVEL",
	} {
		misspelt, _ := n.UnknownVariables([]string{name + "=hunter2"})
		require.Len(t, misspelt, 1, name)
		require.EqualError(t, misspelt[0], `the variable "`+name+`" is not a setting; did you mean HOLDFAST_`+meant+"?")
	}
	misspelt, others = n.UnknownVariables([]string{"HOLDFAST_IMAGE_TAG=1", "HOLDFAST_USER=admin"})
	require.Empty(t, misspelt)
	require.Len(t, others, 2)
}

func TestRereadingKeepsTheFlagsAndNamesWhatNeedsARestart(t *testing.T) {
	dir := t.TempDir()
	n, _, err := load(t, write(t, dir, "node.yaml", "name: n1\nprefix: old"), nil, "--members", "n1=a:1,n2=b:2", "--reserve", "1234567", "--pprof")
	require.NoError(t, err)
	write(t, dir, "node.yaml", "name: n1\nprefix: new\nmembers: n1\nlog-level: debug\nnats-config: nats.conf\nhttp: off")
	next, err := n.Reread(func(string) string { return "" })
	require.NoError(t, err)
	require.Equal(t, []string{"http", "prefix"}, n.Adopt(next))
	require.Equal(t, slog.LevelDebug, n.level.Level())
}

func FuzzFile(f *testing.F) {
	f.Add([]byte("name: n1\nmembers:\n  - n1: a:1\nreserve: 1 GiB\n"))
	f.Add([]byte("a: &x [*x]\nname: *x\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := parseFile(data)
		if n := NewNode(); err == nil && n.applyFile(entries) == nil {
			require.NoError(t, n.Print(io.Discard))
		}
	})
}
