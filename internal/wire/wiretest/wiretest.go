// Package wiretest helps a test to cover every queue setting, those added later included.
package wiretest

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

// EachSetting returns, by JSON name, a T that gives only that setting, with a value that
// is neither zero nor its default. T is wire.Settings or wire.Policy. It leaves out
// groups, which have operations of their own.
func EachSetting[T wire.Settings | wire.Policy](t testing.TB) map[string]T {
	t.Helper()
	each := map[string]T{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[T]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous || name == "groups" {
			continue
		}
		var one T
		fill(t, name, reflect.ValueOf(&one).Elem().FieldByIndex(field.Index))
		each[name] = one
	}
	return each
}

func fill(t testing.TB, name string, value reflect.Value) {
	t.Helper()
	switch {
	case value.Kind() == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(t, name, value.Elem())
	case value.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fill(t, name, value.Index(0))
	case value.Type() == reflect.TypeFor[wire.Duration](), value.Type() == reflect.TypeFor[queueconf.Retention]():
		value.SetInt(int64(7 * time.Second))
	case value.Type() == reflect.TypeFor[queueconf.Rate]():
		value.Set(reflect.ValueOf(queueconf.Rate{Count: 7, Period: time.Minute}))
	case value.Type() == reflect.TypeFor[queueconf.WhenFull]():
		value.SetString(string(queueconf.DropOldest))
	case value.Type() == reflect.TypeFor[queueconf.OnDead]():
		value.SetString(string(queueconf.Hold))
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.CanInt():
		value.SetInt(7)
	case value.Kind() == reflect.String:
		value.SetString("seven")
	default:
		t.Fatalf("wiretest has no sample value for %s, which is a %s; add one", name, value.Type())
	}
}
