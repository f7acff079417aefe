package merge

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/rowferry/rowferry/poller/warehouse"
)

const (
	microDigits = 6
	isoLayout   = "2006-01-02T15:04:05.999999Z"
)

// temporal knows the logical types of every time and interval mode. For any other its converter is nil.
func temporal(logical string) (warehouse.Kind, converter) {
	switch logical {
	case "IsoDate":
		return warehouse.Date, quoted(isoMoment(""))
	case "Date":
		return warehouse.Date, counted(days)
	case "IsoTimestamp":
		return warehouse.Timestamp, quoted(isoMoment(""))
	case "ZonedTimestamp":
		return warehouse.TimestampTZ, quoted(isoMoment("+00"))
	case "Timestamp":
		return warehouse.Timestamp, counted(instant(time.UnixMilli, 9223372036825200, -9223372036832400))
	case "MicroTimestamp":
		return warehouse.Timestamp, counted(instant(time.UnixMicro, 9223372036825200000, -9223372036832400000))
	case "NanoTimestamp":
		return warehouse.Timestamp, counted(instant(func(n int64) time.Time { return time.Unix(0, n) }, math.MaxInt64, math.MinInt64))
	case "IsoTime":
		return warehouse.Time, quoted(isoTime(""))
	case "ZonedTime":
		return warehouse.TimeTZ, quoted(isoTime("+00"))
	case "Time":
		return warehouse.Time, counted(clock(time.Millisecond))
	case "MicroTime":
		return warehouse.Time, counted(clock(time.Microsecond))
	case "NanoTime":
		return warehouse.Time, counted(clock(time.Nanosecond))
	case "Interval":
		return warehouse.Interval, plainText
	case "MicroDuration":
		return warehouse.Interval, counted(func(dst []byte, micros int64) []byte { return appendInterval(dst, 0, 0, micros) })
	}
	return warehouse.Text, nil
}

func counted(write func(dst []byte, n int64) []byte) converter {
	return func(dst, value []byte) ([]byte, bool) {
		n, err := strconv.ParseInt(string(value), 10, 64)
		return write(dst, n), err == nil
	}
}

// days and instant know the numbers that stand for infinity in Debezium's events.
func days(dst []byte, n int64) []byte {
	switch n {
	case -2147472692:
		return append(dst, "infinity"...)
	case -2147472691:
		return append(dst, "-infinity"...)
	}
	return appendTime(dst, time.Unix(n*24*60*60, 0), "2006-01-02Z", "")
}

func instant(at func(int64) time.Time, infinite, minusInfinite int64) func([]byte, int64) []byte {
	return func(dst []byte, n int64) []byte {
		switch n {
		case infinite:
			return append(dst, "infinity"...)
		case minusInfinite:
			return append(dst, "-infinity"...)
		}
		return appendTime(dst, at(n), isoLayout, "")
	}
}

func appendTime(dst []byte, t time.Time, layout, zone string) []byte {
	var text [48]byte
	dst, _ = appendMoment(dst, t.UTC().AppendFormat(text[:0], layout), zone)
	return dst
}

func clock(unit time.Duration) func([]byte, int64) []byte {
	return func(dst []byte, n int64) []byte {
		if n < 0 {
			dst, n = append(dst, '-'), -n
		}
		d := time.Duration(n) * unit
		return trimFraction(fmt.Appendf(dst, "%02d:%02d:%02d.%06d", d/time.Hour, d/time.Minute%60, d/time.Second%60, d/time.Microsecond%1e6))
	}
}

func isoTime(zone string) converter {
	return func(dst, text []byte) ([]byte, bool) {
		text = bytes.TrimSuffix(text, []byte("Z"))
		return append(append(dst, toMicros(text)...), zone...), bytes.Count(text, []byte(":")) == 2
	}
}

func isoMoment(zone string) converter {
	return func(dst, text []byte) ([]byte, bool) {
		switch {
		case bytes.HasSuffix(text, []byte("Z")):
			return appendMoment(dst, text, zone)
		case string(text) == "infinity", string(text) == "-infinity":
			return append(dst, text...), true
		}
		t, err := time.Parse(time.RFC3339Nano, string(text))
		return appendTime(dst, t, isoLayout, zone), err == nil
	}
}

// appendMoment takes ISO 8601 in UTC, whose year 0 is 1 BC.
func appendMoment(dst, text []byte, zone string) ([]byte, bool) {
	text = bytes.TrimPrefix(text[:len(text)-1], []byte("+"))
	if len(text) < len(time.DateOnly) {
		return dst, false
	}
	era := ""
	if text[0] == '-' || bytes.HasPrefix(text, []byte("0000-")) {
		end := 1 + bytes.IndexByte(text[1:], '-')
		year, err := strconv.Atoi(string(text[:end]))
		if err != nil {
			return dst, false
		}
		dst, text, era = fmt.Appendf(dst, "%04d", 1-year), text[end:], " BC"
	}
	date, clock, hasClock := bytes.Cut(text, []byte("T"))
	if dst = append(dst, date...); hasClock {
		dst = append(append(append(dst, ' '), toMicros(clock)...), zone...)
	}
	return append(dst, era...), true
}

// toMicros cuts off what neither engine's columns hold.
func toMicros(clock []byte) []byte {
	if point := bytes.IndexByte(clock, '.'); point >= 0 {
		return trimFraction(clock[:min(len(clock), point+1+microDigits)])
	}
	return clock
}

// trimFraction takes text that has a point.
func trimFraction(text []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimRight(text, "0"), []byte("."))
}

func appendInterval(dst []byte, months, days, micros int64) []byte {
	const perSecond = 1e6
	dst = fmt.Appendf(dst, "P%dY%dM%dDT%dH%dM", months/12, months%12, days, micros/(3600*perSecond), micros/(60*perSecond)%60)
	if micros %= 60 * perSecond; micros < 0 {
		dst, micros = append(dst, '-'), -micros
	}
	return append(trimFraction(fmt.Appendf(dst, "%d.%06d", micros/perSecond, micros%perSecond)), 'S')
}
