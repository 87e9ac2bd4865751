package peernet

import (
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/natsconn"
)

// Carrier is what a Transport needs of a NATS connection.
type Carrier interface {
	Publish(subject string, data []byte) error
	PublishRequest(subject, reply string, data []byte) error
	MaxPayload() int64
	subscribe(natsconn.Interest) (unsubscribe func(), err error)
}

// Plain is a caller's own connection. Nothing replaces it if it closes.
func Plain(conn *nats.Conn) Carrier { return plainCarrier{conn} }

type plainCarrier struct{ *nats.Conn }

func (c plainCarrier) subscribe(interest natsconn.Interest) (func(), error) {
	sub, err := interest.SubscribeOn(c.Conn)
	// Unsubscribing fails only on a closed connection, which has no subscriptions.
	return func() { _ = sub.Unsubscribe() }, err
}

// Kept is a connection that is kept working.
func Kept(conn *natsconn.Conn) Carrier { return keptCarrier{conn} }

type keptCarrier struct{ *natsconn.Conn }

func (c keptCarrier) subscribe(interest natsconn.Interest) (func(), error) {
	return c.Subscribe(interest).Unsubscribe, nil
}
