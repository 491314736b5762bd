package fcfaas.launcher;

import com.amazonaws.services.lambda.runtime.ClientContext;
import com.amazonaws.services.lambda.runtime.CognitoIdentity;
import com.amazonaws.services.lambda.runtime.Context;
import com.amazonaws.services.lambda.runtime.LambdaLogger;

/** The context of one request. */
final class Invocation implements Context {
    /** No request has a Cognito identity, which Lambda shows as empty strings. */
    private static final CognitoIdentity ANONYMOUS = new CognitoIdentity() {
        @Override
        public String getIdentityId() {
            return "";
        }

        @Override
        public String getIdentityPoolId() {
            return "";
        }
    };

    private final Agent.Order event;

    Invocation(Agent.Order event) {
        this.event = event;
    }

    @Override
    public String getAwsRequestId() {
        return event.header("Aws-Request-Id");
    }

    @Override
    public String getLogGroupName() {
        return System.getenv("AWS_LAMBDA_LOG_GROUP_NAME");
    }

    @Override
    public String getLogStreamName() {
        return System.getenv("AWS_LAMBDA_LOG_STREAM_NAME");
    }

    @Override
    public String getFunctionName() {
        return System.getenv("AWS_LAMBDA_FUNCTION_NAME");
    }

    @Override
    public String getFunctionVersion() {
        return System.getenv("AWS_LAMBDA_FUNCTION_VERSION");
    }

    @Override
    public String getInvokedFunctionArn() {
        return event.header("Invoked-Function-Arn");
    }

    @Override
    public CognitoIdentity getIdentity() {
        return ANONYMOUS;
    }

    @Override
    public ClientContext getClientContext() {
        String json = event.header("Client-Context");
        return json == null ? null : CallerContext.parse(json);
    }

    @Override
    public int getRemainingTimeInMillis() {
        return (int) Math.max(Long.parseLong(event.header("Deadline-Ms")) - System.currentTimeMillis(), 0);
    }

    @Override
    public int getMemoryLimitInMB() {
        return Integer.parseInt(System.getenv("AWS_LAMBDA_FUNCTION_MEMORY_SIZE"));
    }

    @Override
    public LambdaLogger getLogger() {
        return Logger.INSTANCE;
    }

    @Override
    public String getTenantId() {
        return event.header("Aws-Tenant-Id");
    }

    @Override
    public String getXrayTraceId() {
        return event.header("Trace-Id");
    }
}
