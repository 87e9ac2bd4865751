package natsserver

import (
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"
)

const patience = 20 * time.Second

func start(t *testing.T, config Config) *Server {
	config.Node, config.Listen, config.Logger = "n", "127.0.0.1:0", slog.New(slog.DiscardHandler)
	s, err := Start(config)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func own(t *testing.T, s *Server, purpose Purpose) *nats.Conn {
	conn, err := s.Connect(purpose)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// answer makes conn reply with a name.
func answer(t *testing.T, conn *nats.Conn, name string) {
	_, err := conn.Subscribe("who", func(m *nats.Msg) { _ = m.Respond([]byte(name)) })
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
}

func requireAnswer(t *testing.T, conn *nats.Conn, name string) {
	t.Helper()
	var reply *nats.Msg
	require.Eventually(t, func() bool {
		reply, _ = conn.Request("who", nil, 200*time.Millisecond)
		return reply != nil
	}, patience, 5*time.Millisecond)
	require.Equal(t, name, string(reply.Data))
}

func TestClientsCannotReadOrForgePeerTraffic(t *testing.T) {
	a := start(t, Config{PeerAddress: "127.0.0.1:0", PeerSecret: "s3/cr@t"})
	b := start(t, Config{PeerAddress: "127.0.0.1:0", PeerSecret: "s3/cr@t", Peers: []string{a.server.ClusterAddr().String()}})
	client, err := nats.Connect(a.URL())
	require.NoError(t, err)
	defer client.Close()
	overheard, err := client.SubscribeSync(">")
	require.NoError(t, err)
	require.NoError(t, client.Flush())

	for _, purpose := range []Purpose{Control, Bulk} {
		receiver := own(t, a, purpose)
		answer(t, receiver, string(purpose))
		sender := own(t, b, purpose)
		requireAnswer(t, sender, string(purpose))

		inbox, err := receiver.SubscribeSync("hf.peer.>")
		require.NoError(t, err)
		require.NoError(t, receiver.Flush())
		require.NoError(t, client.Publish("hf.peer.x", []byte("from a client")))
		require.NoError(t, client.Flush())
		require.NoError(t, receiver.Publish("hf.peer.x", []byte("from a peer")))
		m, err := inbox.NextMsg(patience)
		require.NoError(t, err)
		require.Equal(t, "from a peer", string(m.Data))
	}
	require.NoError(t, client.Publish("end", []byte("from a client")))
	for range 3 {
		m, err := overheard.NextMsg(patience)
		require.NoError(t, err)
		require.Equal(t, "from a client", string(m.Data))
	}

	key := a.self.keys[Control]
	public, err := key.PublicKey()
	require.NoError(t, err)
	_, err = nats.Connect(a.URL(), nats.Nkey(public, key.Sign))
	require.ErrorIs(t, err, nats.ErrAuthorization, "even the right key is no use over the network")
}

func TestLaterMembersFindEachOther(t *testing.T) {
	first := start(t, Config{PeerAddress: "127.0.0.1:0"})
	joining := Config{PeerAddress: "127.0.0.1:0", Peers: []string{first.server.ClusterAddr().String()}}
	b, c := start(t, joining), start(t, joining)
	for _, purpose := range []Purpose{Control, Bulk, Queues} {
		answer(t, own(t, b, purpose), string(purpose))
		requireAnswer(t, own(t, c, purpose), string(purpose))
	}
}

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestPeerWithWrongSecretIsRefusedAndNoSecretIsLogged(t *testing.T) {
	a := start(t, Config{PeerAddress: "127.0.0.1:0", PeerSecret: "right-secret"})
	log := make(lines, 1000)
	b, err := Start(Config{
		Node: "b", Listen: "127.0.0.1:0", PeerAddress: "127.0.0.1:0", PeerSecret: "wrong-secret",
		Peers:  []string{a.server.ClusterAddr().String()},
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	require.NoError(t, err)
	defer b.Close()
	var all string
	require.Eventually(t, func() bool {
		for len(log) > 0 {
			all += <-log
		}
		return strings.Contains(all, "Authorization Violation")
	}, patience, 5*time.Millisecond)
	require.NotContains(t, all, "-secret")
	require.Zero(t, a.server.NumRoutes())
}

func TestEveryKindOfUserReachesTheQueues(t *testing.T) {
	key, err := nkeys.CreateUser()
	require.NoError(t, err)
	public, err := key.PublicKey()
	require.NoError(t, err)
	for text, credentials := range map[string]nats.Option{
		`authorization { token: "t0k" }`:                            nats.Token("t0k"),
		`authorization { user: u, password: p }`:                    nats.UserInfo("u", "p"),
		`authorization { users: [{user: u, password: p}] }`:         nats.UserInfo("u", "p"),
		`authorization { users: [{nkey: ` + public + `}] }`:         nats.Nkey(public, key.Sign),
		`accounts { HOLDFAST { users: [{user: u, password: p}] } }`: nats.UserInfo("u", "p"),
	} {
		s := start(t, Config{File: file(t, text)})
		answer(t, own(t, s, Queues), "queues")
		_, err := nats.Connect(s.URL())
		require.ErrorIs(t, err, nats.ErrAuthorization, text)
		client, err := nats.Connect(s.URL(), credentials)
		require.NoError(t, err, text)
		requireAnswer(t, client, "queues")
		client.Close()
	}
}

func TestTakenPortIsNamed(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, taken.Close()) }()
	address := taken.Addr().String()
	_, err = Start(Config{Node: "n", Listen: address, PeerAddress: "127.0.0.1:0"})
	require.ErrorContains(t, err, "for clients on "+address+": address already in use")
	_, err = Start(Config{Node: "n", Listen: "127.0.0.1:0", PeerAddress: address})
	require.ErrorContains(t, err, "for peers on "+address+": address already in use")
}

// Check opens nothing, so these addresses are never bound or dialled.
func TestOpenAddressesNeedAuthentication(t *testing.T) {
	const local, open = "127.0.0.1:4222", "0.0.0.0:4222"
	users := `authorization { users: [{user: u, password: p}] }`
	for _, c := range []struct {
		config  Config
		refusal string
	}{
		{Config{Listen: open}, "clients need no credentials"},
		{Config{Listen: ":4222"}, "clients need no credentials"},
		{Config{Listen: open, File: file(t, users+"\nno_auth_user: u")}, "clients need no credentials"},
		{Config{Listen: local, PeerAddress: "n1.example:6222", File: file(t, users)}, "peers need no credentials"},
		{Config{Listen: local, PeerAddress: local, PeerListen: open}, "peers need no credentials"},
		{Config{Listen: open, File: file(t, users)}, ""},
		{Config{Listen: "[::1]:4222", PeerAddress: open, PeerSecret: "s"}, ""},
		{Config{Listen: open, PeerAddress: open, Insecure: true}, ""},
	} {
		if err := Check(c.config); c.refusal == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.refusal)
		}
	}
}

func TestConfigurationFileIsHeldToWhatTheNodeCanHonour(t *testing.T) {
	for text, refusal := range map[string]string{
		`port: 4000`:                                       "use Config.Listen",
		`http_port: 4000`:                                  "use Config.HTTP",
		`cluster { port: 4000 }`:                           "use Config.Members",
		`jetstream {}`:                                     "jetstream",
		`max_payload: 1KB`:                                 "at least 64KB",
		`accounts { HOLDFAST_PEER_BULK {} }`:               "kept for peer traffic",
		`max_payload: 128MB`:                               "above max_pending",
		`max_pending: 100KB`:                               "above max_pending",
		`max_control_line: 64`:                             "max_control_line",
		`max_subscriptions: 3`:                             "at least 15 subscriptions",
		`max_sub_tokens: 5`:                                "too many tokens",
		`max_closed_clients: -1`:                           "max_closed_clients",
		`write_deadline: "-1s"`:                            "write_deadline",
		`system_account: ABSENT`:                           "system account",
		`lame_duck_grace_period: "5m"`:                     "lame duck",
		`pid_file: /dev/null/pid`:                          "pid_file",
		`client_advertise: "a:b"`:                          "client_advertise",
		`cluster { tls {} }`:                               "no certificate",
		`mappings { "trial.>": "other.>" }`:                "mappings divert",
		`accounts { HOLDFAST { limits { max_subs: 3 } } }`: "at least 15 subscriptions",
		`max_connections: 2`:                               "the node itself needs 4",
		`accounts { SHOP {} }`:                             "name the one that holds the queues HOLDFAST",
		"\nautorization { token: hunter2 }":                `:2:`,
		`authorization { users: [hunter2] }`:               "nats.conf",
		`authorization { users: {u: hunter2} }`:            "nats.conf",
		`authorization { password: "hunter2\q"}`:           "nats.conf",
	} {
		err := Check(Config{Listen: "127.0.0.1:0", File: file(t, text)})
		require.ErrorContains(t, err, refusal, text)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestSmallLimitOnMemoryLowersWhatMayWaitForClients(t *testing.T) {
	require.Equal(t, defaultLimits, defaultLimits.within(math.MaxInt64))
	halved := defaultLimits
	halved.crowded, halved.full, halved.overfull = 32<<20, 96<<20, 160<<20
	require.Equal(t, halved, defaultLimits.within(ampleMemory/2))
}
