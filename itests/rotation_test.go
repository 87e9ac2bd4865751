//go:build long

package itests

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/certs/certstest"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// strictProducers put numbered messages, and fail the test at any error or lost connection.
type strictProducers struct {
	t           *testing.T
	sent, acked atomic.Int64
}

// start has one producer at each node, until stop is called.
func (s *strictProducers) start(nodes []*procs.Node, login ...nats.Option) (stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), maxLoad)
	var running sync.WaitGroup
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	for _, n := range nodes {
		conn, err := nats.Connect(n.URL(), append(login, nats.NoReconnect(), nats.Timeout(Patience))...)
		require.NoError(s.t, err)
		c, err := client.New(conn)
		require.NoError(s.t, err)
		running.Go(func() {
			defer conn.Close()
			pace := time.NewTicker(20 * time.Millisecond)
			defer pace.Stop()
			for ; ctx.Err() == nil; <-pace.C {
				_, err := c.Put(context.Background(), "orders", client.Message{Body: fmt.Appendln(nil, s.sent.Add(1))})
				if !assert.NoError(s.t, err) || !assert.NoError(s.t, conn.LastError()) {
					return
				}
				s.acked.Add(1)
			}
		})
	}
	return stop
}

func (s *strictProducers) advance() {
	target := s.acked.Load() + 30
	Eventually(s.t, func() error { return Unless(s.acked.Load() >= target || s.t.Failed(), "the puts have stopped") })
}

// It follows the steps of docs/security.md.
func TestLongCertificatesAndPasswordsAreRotatedUnderLoad(t *testing.T) {
	s := newSite(t)
	p := startProcesses(t, 3, procs.Config{Flags: []string{
		"--nats-config", s.path("nats.conf"), "--http-password-file", s.path("http.password"), "--reserve", "2MiB",
	}}, s.login("admin")...)
	p.CreateQueue("orders", `{"ack_wait":"2s"}`)
	producers := &strictProducers{t: t}
	stopProducers := producers.start(p.Nodes, s.login("producer")...)
	worker := &procs.Process{Binary: Binary(t), Log: s.path("worker.log")}
	worker.Args = append(append([]string{"work", "orders", "--concurrency", "4"}, s.as("consumer", p.URLs())...), "--", "cat")
	t.Cleanup(worker.Kill)
	require.NoError(t, worker.Start())
	Eventually(t, func() error { return Unless(readText(t, worker.Log) != "", "the worker has done no job") })
	reloadAll := func() {
		for _, n := range p.Nodes {
			hangUp(t, n, "msg=reloaded")
			producers.advance()
		}
	}
	metrics := func(n *procs.Node) map[string]float64 {
		return scrape(t, "any:"+strings.TrimSpace(s.read("http.password"))+"@"+n.HTTP)
	}

	// A new authority: trust both, show its certificates, and trust it alone.
	authority := certstest.NewAuthority(t, s.dir, "next-ca")
	s.write("ca.pem", s.read("ca.pem")+s.read("next-ca.pem"))
	reloadAll()
	renewed := authority.Issue("node", certstest.Valid(-time.Hour, 12*time.Hour))
	reloadAll()
	require.NoError(t, os.Rename(authority.CertFile, s.path("ca.pem")))
	reloadAll()
	for _, n := range p.Nodes {
		conn := Connect(t, n.URL(), s.login("admin")...)
		state, err := conn.TLSConnectionState()
		require.NoError(t, err)
		require.Equal(t, renewed.Certificate.Raw, state.PeerCertificates[0].Raw)
		expiry := metrics(n)[fmt.Sprintf(`holdfast_certificate_expiry_timestamp_seconds{node=%q,use="peers"}`, n.Name)]
		require.EqualValues(t, renewed.Certificate.NotAfter.Unix(), expiry)
	}

	// A bad file.
	good := s.read("nats.conf")
	s.write("nats.conf", good[:len(good)/2])
	hangUp(t, p.Nodes[0], "the reload failed")
	require.EqualValues(t, 1, metrics(p.Nodes[0])[`holdfast_reload_failed{node="n1"}`])
	producers.advance()

	// The producers move to a second user.
	const oldUser = "{user: producer, password: $producer_password, permissions: $PRODUCER}"
	const newUser = "{user: producer2, password: $producer2_password, permissions: $PRODUCER}"
	s.addPassword("producer2")
	s.write("nats.conf", strings.Replace(good, oldUser, oldUser+"\n"+newUser, 1))
	reloadAll()
	stopNewProducers := producers.start(p.Nodes, append(s.login("producer"), nats.UserInfo("producer2", secretMark+"-producer2"))...)
	stopProducers()
	s.write("nats.conf", strings.Replace(good, oldUser, newUser, 1))
	_, others, _ := strings.Cut(s.read("passwords.conf"), "\n")
	s.write("passwords.conf", others)
	reloadAll()

	// The worker's password and the status page's change in place.
	s.write("consumer.password", secretMark+"-changed\n")
	s.write("passwords.conf", strings.Replace(s.read("passwords.conf"), secretMark+"-consumer", secretMark+"-changed", 1))
	s.write("http.password", secretMark+"-changed\n")
	reloadAll()
	for _, n := range p.Nodes {
		for _, user := range []string{"producer", "consumer"} {
			_, err := nats.Connect(n.URL(), s.login(user)...)
			require.ErrorIs(t, err, nats.ErrAuthorization)
		}
		code, _ := httpGet(t, "http://any:"+secretMark+"-http@"+n.HTTP+"/metrics")
		require.Equal(t, http.StatusUnauthorized, code)
		require.Zero(t, metrics(n)[fmt.Sprintf(`holdfast_reload_failed{node=%q}`, n.Name)])
	}
	stopNewProducers()

	// A restarted node can join only if the other two show and trust the new certificates.
	require.NoError(t, p.Nodes[0].Stop())
	p.Start(p.Nodes[0])
	p.AwaitHealthy()
	Eventually(t, func() error {
		left := p.Info("orders").Messages
		return Unless(left == 0, "%d messages are left", left)
	})
	require.NoError(t, worker.Stop())
	done := map[int64]bool{}
	for line := range strings.Lines(readText(t, worker.Log)) {
		number, err := strconv.ParseInt(strings.TrimSpace(line), 10, 64)
		require.NoError(t, err, "the worker has complained")
		done[number] = true
	}
	require.Len(t, done, int(producers.sent.Load()))
	t.Logf("%d messages", len(done))
}
