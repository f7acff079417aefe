package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	// settlingTime is what a new policy or VPC endpoint may take to work. The module's admin timeout allows for it.
	settlingTime  = time.Minute
	settlingPause = 2 * time.Second
)

// step is what the Terraform module sends the admin function. Its aws_lambda_invocation
// neither retries, nor shows an answer, nor can run on destroy alone, so the function makes up for that.
type step struct {
	Terraform string
	Protected bool
	// TF is the provider's own addition.
	TF struct{ Action string }
}

func terraformStep(payload []byte) (s step, ok bool) {
	ok = json.Unmarshal(payload, &s) == nil && s.Terraform != ""
	return s, ok
}

func (h lambdaHandler) serveTerraform(ctx context.Context, s step) ([]byte, error) {
	switch {
	case s.Terraform == "setup":
		return h.setUp(ctx)
	case s.Terraform == "protection" && s.Protected && s.TF.Action == "delete":
		return nil, settings.Errorf("no pipeline was destroyed, because deletion_protection is on: apply it as false first")
	case s.Terraform == "protection":
	case s.Terraform != "teardown":
		return nil, settings.Errorf("the module asks for a step that this release lacks: take both from one checkout")
	case s.TF.Action == "delete":
		return []byte("{}"), h.tearDown(ctx)
	}
	return []byte("{}"), nil
}

func (h lambdaHandler) setUp(ctx context.Context) ([]byte, error) {
	for began := time.Now(); ; time.Sleep(settlingPause) {
		answer, err := h.functions.Invoke(ctx, "admin", []byte(`{"command": "setup"}`))
		if !maySettle(err) || time.Since(began) > settlingTime || ctx.Err() != nil {
			return answer, err
		}
	}
}

func maySettle(err error) bool {
	refusal, refused := errors.AsType[smithy.APIError](err)
	return refused && strings.HasPrefix(refusal.ErrorCode(), "AccessDenied") || errors.As(err, new(*smithyhttp.RequestSendError))
}

// tearDown fails if it leaves something in the database, since nobody would see a warning.
// It does so once: the next attempt finds no pipeline.
func (h lambdaHandler) tearDown(ctx context.Context) error {
	in, err := invocation.New(h.functions.Host, nil)
	if err != nil {
		return err
	}
	before, err := in.Peek(ctx)
	if err != nil {
		return err
	}
	result, err := in.Teardown(ctx, false)
	left := slices.DeleteFunc(result.Warnings, func(warning string) bool { return slices.Contains(in.Settings.Warnings, warning) })
	if err == nil && before.Position != "" && len(left) > 0 {
		return fmt.Errorf("the pipeline is torn down, but %s. Run Terraform again to go on", strings.Join(left, "; "))
	}
	return err
}
