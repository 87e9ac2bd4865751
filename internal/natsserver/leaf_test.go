package natsserver

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func startWithLeafPolicy(t *testing.T, policy LeafPolicy, file string) *Server {
	path := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	s, err := Start(Config{Node: "n1", Listen: "127.0.0.1:0", File: path, Leaf: policy, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func TestLeafPortIsOpenByDefaultOnlyWhereItIsHarmless(t *testing.T) {
	t.Parallel()
	for file, open := range map[string]bool{
		``:                 true,
		`max_pending: 1MB`: true,
		`leafnodes { authorization { user: u, password: p } }`:  true,
		`authorization { user: u, password: p }`:                false,
		`authorization { token: t }`:                            false,
		`authorization { users: [{user: u}] }, no_auth_user: u`: false,
		`accounts { HOLDFAST { limits { max_leafnodes: 0 } } }`: false,
		`max_subscriptions: 100`:                                false,
		`max_subscription_tokens: 8`:                            false,
		`no_auth_user: anonymous, authorization { users: [{user: anonymous, permissions: {publish: {deny: "hf.admin.>"}}}] }`: false,
	} {
		require.Equal(t, open, startWithLeafPolicy(t, LeafIfHarmless, file).Leaf() != nil, file)
	}
	require.Nil(t, startWithLeafPolicy(t, LeafNever, "").Leaf())
}

func TestLeafPortTakesOnlyItsOwnPassword(t *testing.T) {
	t.Parallel()
	for _, file := range []string{``, `authorization { user: u, password: p }`, `leafnodes { authorization { user: u, password: p } }`} {
		s := startWithLeafPolicy(t, LeafAlways, file)
		port := s.Leaf().URL
		require.True(t, IsLoopback(port.Host))
		admits := func(user, password string) bool {
			conn, err := net.Dial("tcp", port.Host)
			require.NoError(t, err)
			defer func() { require.NoError(t, conn.Close()) }()
			fmt.Fprintf(conn, "CONNECT {\"name\":\"test\",\"user\":%q,\"pass\":%q}\r\nPING\r\n", user, password)
			for lines := bufio.NewScanner(conn); lines.Scan() && !strings.HasPrefix(lines.Text(), "-ERR"); {
				if lines.Text() == "PONG" {
					return true
				}
			}
			return false
		}
		own, _ := port.User.Password()
		for range 2 {
			require.True(t, admits(leafUser, own), file)
			require.False(t, admits("u", "p") || admits("", "") || admits(anonymousUser, "") || admits(leafUser, ""), file)
			needRestart, err := s.Reload(s.config.File)
			require.NoError(t, err)
			require.Empty(t, needRestart)
		}
	}
}
