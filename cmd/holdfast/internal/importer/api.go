package importer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// JetStream's error codes, as far as they change what is done next.
const (
	codeNoConsumer = 10014
	codeNoMessage  = 10037
	codeNoStream   = 10059
	// codeUnavailable is for a stream or a cluster with no leader.
	codeUnavailable = 10008
	codeOffline     = 10118
)

// replyPatience is the longest that one copy of a request waits for its reply.
const replyPatience = 5 * time.Second

// errSilent marks the failures that may pass by themselves.
var errSilent = errors.New("does not answer")

// apiError is a refusal in JetStream's shape.
type apiError struct {
	Code        int    `json:"err_code"`
	Description string `json:"description"`
}

func (e *apiError) Error() string { return e.Description }

func hasCode(err error, code int) bool {
	refused, ok := errors.AsType[*apiError](err)
	return ok && refused.Code == code
}

// api is JetStream's, as the source or Holdfast serves it. It is used only for requests that may
// be repeated.
type api struct {
	conn *nats.Conn
	// root starts each subject, and whose says in errors which side this is.
	root, whose string
	patience    time.Duration
}

// ask makes a request until it is answered, or the patience runs out.
func ask[Reply any](ctx context.Context, a api, subject string, body any) (Reply, error) {
	permissions := request.WatchPermissions(a.conn)
	for began := time.Now(); ; {
		reply, err := askOnce[Reply](ctx, a, subject, body)
		_, refused := errors.AsType[*apiError](err)
		switch {
		case err == nil, refused && !hasCode(err, codeUnavailable) && !hasCode(err, codeOffline):
			return reply, err
		case ctx.Err() != nil:
			return reply, ctx.Err()
		case a.conn.IsClosed():
			return reply, fmt.Errorf("%s: %w", a.whose, request.Closed(a.conn))
		}
		if denied := permissions.Check(a.root+subject, ""); denied != nil {
			return reply, fmt.Errorf("%s: %w", a.whose, denied)
		}
		if time.Since(began) >= a.patience {
			return reply, fmt.Errorf("%s %w on %s: %w (tried for %s)", a.whose, errSilent, a.root+subject, err, wire.Duration(a.patience))
		}
		pause(ctx, request.RetryDelay(time.Since(began)))
	}
}

func askOnce[Reply any](ctx context.Context, a api, subject string, body any) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(replyPatience, a.patience))
	defer cancel()
	var data []byte
	if body != nil {
		data = wire.Encode(body)
	}
	answer, err := a.conn.RequestWithContext(ctx, a.root+subject, data)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(answer.Data, &reply); err != nil {
		return reply, &apiError{Description: fmt.Sprintf("the reply %.60q from %s is not JetStream's: %v", answer.Data, a.whose, err)}
	}
	if failed, ok := any(&reply).(interface{ failure() *apiError }); ok && failed.failure() != nil {
		return reply, failed.failure()
	}
	return reply, nil
}

// response is in every reply.
type response struct {
	Error *apiError `json:"error"`
}

func (r *response) failure() *apiError { return r.Error }

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// config is a stream's or a consumer's, with every field as the source gave it.
type config map[string]json.RawMessage

// field returns the zero value for one that is missing, or of another type.
func field[Value any](c config, name string) (value Value) {
	_ = json.Unmarshal(c[name], &value)
	return value
}

type clusterInfo struct {
	RaftGroup string `json:"raft_group"`
}

type streamInfo struct {
	response
	Config  config       `json:"config"`
	Created time.Time    `json:"created"`
	State   streamState  `json:"state"`
	Cluster *clusterInfo `json:"cluster"`
}

type streamState struct {
	Messages   uint64    `json:"messages"`
	FirstSeq   uint64    `json:"first_seq"`
	LastSeq    uint64    `json:"last_seq"`
	LastTime   time.Time `json:"last_ts"`
	NumDeleted uint64    `json:"num_deleted"`
	Deleted    []uint64  `json:"deleted"`
}

type consumerInfo struct {
	Name        string       `json:"name"`
	Config      config       `json:"config"`
	Created     time.Time    `json:"created"`
	Delivered   sequencePair `json:"delivered"`
	AckFloor    sequencePair `json:"ack_floor"`
	Unconfirmed int          `json:"num_ack_pending"`
	Cluster     *clusterInfo `json:"cluster"`
}

type sequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

type pageRequest struct {
	Offset int `json:"offset"`
}

func (a api) streamNames(ctx context.Context) (names []string, err error) {
	for {
		page, err := ask[struct {
			response
			Total   int      `json:"total"`
			Streams []string `json:"streams"`
		}](ctx, a, "STREAM.NAMES", pageRequest{len(names)})
		names = append(names, page.Streams...)
		if err != nil || len(page.Streams) == 0 || len(names) >= page.Total {
			return names, err
		}
	}
}

func (a api) streamInfo(ctx context.Context, stream string) (streamInfo, error) {
	return ask[streamInfo](ctx, a, "STREAM.INFO."+stream, nil)
}

func (a api) streamInfoWithDeleted(ctx context.Context, stream string) (streamInfo, error) {
	return ask[streamInfo](ctx, a, "STREAM.INFO."+stream, map[string]bool{"deleted_details": true})
}

// consumers fails unless it can describe them all.
func (a api) consumers(ctx context.Context, stream string) (all []consumerInfo, err error) {
	for {
		page, err := ask[struct {
			response
			Total     int            `json:"total"`
			Consumers []consumerInfo `json:"consumers"`
			Missing   []string       `json:"missing"`
		}](ctx, a, "CONSUMER.LIST."+stream, pageRequest{len(all)})
		if err == nil && len(page.Missing) > 0 {
			err = fmt.Errorf("%s %w for consumer %s", a.whose, errSilent, page.Missing[0])
		}
		all = append(all, page.Consumers...)
		if err != nil || len(page.Consumers) == 0 || len(all) >= page.Total {
			return all, err
		}
	}
}

// change makes a request whose reply says nothing more than that it was done.
func (a api) change(ctx context.Context, subject string, body any) error {
	_, err := ask[response](ctx, a, subject, body)
	return err
}
