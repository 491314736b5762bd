// Reports a Node.js image's version and missing modules. `fcfaas setup` calls it twice.
'use strict';

let calls = 0;

exports.handler = async () => {
  calls += 1;
  const lacks = ['node:crypto', '@aws-sdk/client-s3'].filter((name) => {
    try {
      return !require.resolve(name);
    } catch {
      return true;
    }
  });
  return { version: process.versions.node.split('.')[0], calls, lacks };
};
