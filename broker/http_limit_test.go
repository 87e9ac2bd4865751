package broker

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestIdleHTTPClientsGiveWayToRequests(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			close(entered)
			<-release
		}
	}))
	server.Config.ConnState = (&httpLimit{limit: 3}).stateChanged
	server.Start()
	defer server.Close()
	get := func(path string) error {
		response, err := server.Client().Get(server.URL + path)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	slow := make(chan error, 1)
	go func() { slow <- get("/slow") }()
	<-entered

	idle := make([]net.Conn, 10)
	for i := range idle {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
		idle[i] = conn
	}
	require.NoError(t, get("/readyz"))
	close(release)
	require.NoError(t, <-slow, "a request in progress keeps its place")
	for _, conn := range idle[:9] {
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
}
