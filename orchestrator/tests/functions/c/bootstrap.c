// A runtime with a connection for each call. It answers with its count of requests.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char answer[65536];

static void call(const char *method, const char *route, const char *body) {
    const char *port = strchr(getenv("AWS_LAMBDA_RUNTIME_API"), ':') + 1;
    struct sockaddr_in api = {AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, (struct sockaddr *)&api, sizeof api))
        exit(1);
    dprintf(connection,
            "%s /2018-06-01/runtime/invocation/%s HTTP/1.1\r\n"
            "Connection: close\r\nContent-Length: %zu\r\n\r\n%s",
            method, route, strlen(body), body);
    int duplicate = dup(connection);
    size_t length = 0;
    for (ssize_t more; (more = read(duplicate, answer + length, sizeof answer - 1 - length)) > 0;)
        length += more;
    answer[length] = 0;
    close(connection);
    close(duplicate);
}

int main(void) {
    for (int counter = 1;; counter++) {
        char id[64], route[96], result[16];
        call("GET", "next", "");
        sscanf(strstr(answer, "Request-Id: "), "Request-Id: %63s", id);
        snprintf(route, sizeof route, "%s/response", id);
        snprintf(result, sizeof result, "%d", counter);
        call("POST", route, result);
    }
}
